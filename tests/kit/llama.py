"""A real model on loopback: SmolLM2-135M-Instruct, converted to GGUF and served by llama.cpp."""

import json
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kit.services import HOME, free_ports, install, running

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


@contextmanager
def llama_server() -> Iterator[str]:
    """Gives the base URL."""
    programs = install("llama", "llama.cpp=*=cpu*")
    [port] = free_ports(1)
    address = f"http://127.0.0.1:{port}"

    def healthy() -> bool:
        with urllib.request.urlopen(f"{address}/health", timeout=5) as response:
            return response.status == 200

    options = ["--host", "127.0.0.1", "--port", str(port), "--offline", "--no-ui", "--ctx-size", "2048"]
    with running([programs / "llama-server", "--model", _model_file(), "--threads", "1", *options], healthy):
        yield f"{address}/v1"


def _model_file() -> Path:
    from huggingface_hub import snapshot_download

    file = HOME / "smollm2.gguf"
    if not file.exists():
        unfinished = file.with_suffix(".part")
        _convert(Path(snapshot_download(REPOSITORY, allow_patterns=FILES)), unfinished)
        unfinished.rename(file)
    return file


def _convert(folder: Path, file: Path) -> None:
    import gguf

    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in FILES[:2])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(file, "llama")
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
    }.items():
        add(config[key])
    writer.add_rope_dimension_count(head_size)

    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = [token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda entry: entry[1])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _tensors(folder / FILES[3]):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor[_rotary_order(len(tensor), head_size)]
        # llama.cpp wants the norms, which are the vectors, in full precision.
        stored = tensor if tensor.ndim == 1 else tensor.astype("float16")
        writer.add_tensor(names.get_name(name.removesuffix(".weight")) + ".weight", stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(file: Path) -> Iterator[tuple]:
    """A safetensors file is the length of a JSON index, the index, and then the data."""
    import numpy

    with file.open("rb") as stream:
        index = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data = stream.tell()
        index.pop("__metadata__", None)
        for name, entry in index.items():
            assert entry["dtype"] == "BF16", name
            first, last = entry["data_offsets"]
            stream.seek(data + first)
            # NumPy has no bfloat16, which is the upper half of a float32.
            halves = numpy.zeros(((last - first) // 2, 2), "<u2")
            halves[:, 1] = numpy.frombuffer(stream.read(last - first), "<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def _rotary_order(rows: int, head_size: int) -> list[int]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    return [head + row + side for head in range(0, rows, head_size) for row in range(half) for side in (0, half)]
