"""Dataclass and pydantic schemas: validated on input and write, and shown to nodes as read-only instances."""

import copy
import dataclasses
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, get_origin

lazy import pydantic

from . import hints
from .errors import BadWrite, ChangedInPlace, GraphError
from .frozen import CONTAINERS, Watched, changed, freeze, replacement, thaw
from .reducers import Overwrite
from .schema import Schema, Values, Writes
from .tracing.errors import describe

_assign = object.__setattr__


def schema_for(declared: Any) -> Schema:
    """The `Schema` of what the user gave to `StateGraph`."""
    cls = get_origin(declared) or declared
    try:
        if isinstance(declared, Schema):
            return declared
        if cls is dict:
            return Schema({}, is_open=True)
        if hints.is_typed_dict(cls):
            return Schema(hints.field_hints(declared), cls.__required_keys__)
        if hints.is_model(cls):
            return PydanticSchema(cls)
        if isinstance(cls, type) and dataclasses.is_dataclass(cls):
            return DataclassSchema(declared)
    except NameError as error:
        raise GraphError(
            [f"An annotation of {cls.__name__} cannot be read: {error}. Define it in the module."]
        ) from None
    raise GraphError([f"A schema is a TypedDict, a dataclass, a pydantic model or dict, not {declared!r}."])


def restore(cls: Any, attributes: dict[str, Any]) -> Any:
    """An instance with these attributes, built without running any code of its class."""
    instance = object.__new__(cls)
    if hints.is_model(cls):
        _fill_model(cls, instance, attributes)
    else:
        for name, value in attributes.items():
            _assign(instance, name, value)
    return instance


def _fill_model(cls: Any, instance: Any, attributes: dict[str, Any]) -> None:
    private = None
    if cls.__private_attributes__:
        private = cls.model_construct(**attributes).__pydantic_private__
    _assign(instance, "__dict__", attributes)
    _assign(instance, "__pydantic_fields_set__", set(attributes))
    _assign(instance, "__pydantic_extra__", {} if cls.model_config.get("extra") == "allow" else None)
    _assign(instance, "__pydantic_private__", private)


def defaults_of(cls: Any) -> dict[str, Callable[[dict[str, Any]], Any]]:
    """For each field that has a default, a function that makes it from the fields before it."""
    if hints.is_model(cls):
        return {
            name: lambda known, field=field: field.get_default(call_default_factory=True, validated_data=known)  # type: ignore[misc]
            for name, field in cls.model_fields.items()
            if not field.is_required()
        }
    return {
        field.name: lambda known, field=field: (  # type: ignore[misc]
            field.default_factory() if field.default is dataclasses.MISSING else field.default
        )
        for field in dataclasses.fields(cls)
        if field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
    }


class _Unseen:
    """Hides a dataclass's slot or default, so that a view has just the fields in its __dict__."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, view: object, owner: type) -> NoReturn:
        raise AttributeError(f"The field {self._name!r} is not among this node's reads=.")


class ClassSchema(Schema):
    def __init__(self, declared: Any) -> None:
        super().__init__(hints.field_hints(declared))
        cls = self.cls = get_origin(declared) or declared
        self._defaults = defaults_of(cls)
        self.supplied = set(self.fields)
        self._read_only = self._read_only_subclass({})

    def noting(self, values: Values, read: dict[str, None]) -> Any:
        view = self._view(self._noting, values)
        _assign(view, "_fanin_read", read)
        return view

    def view(self, values: Values) -> Any:
        return self._view(self._read_only, values)

    def _view(self, cls: Any, values: Values) -> Any:
        raise NotImplementedError

    @cached_property
    def _noting(self) -> Any:
        fields = self.fields

        def note(view: Any, name: str) -> Any:
            if name in fields:
                object.__getattribute__(view, "_fanin_read")[name] = None
            return object.__getattribute__(view, name)

        # A slot, so that it is no part of what the view shows.
        slots = ("_fanin_read",) if self.cls.__dictoffset__ else ("_fanin_read", "__dict__")
        return self._read_only_subclass({"__getattribute__": note, "__slots__": slots})

    def _read_only_subclass(self, more: dict[str, Any]) -> Any:
        cls, names = self.cls, list(self.fields)

        def refuse(view: Any, name: str, value: Any = None) -> NoReturn:
            raise ChangedInPlace("tried to change", name)

        def ordinary(view: Any) -> Any:
            return restore(cls, {name: vars(view)[name] for name in names if name in vars(view)})

        members = more | {
            "__module__": cls.__module__,
            "__qualname__": cls.__qualname__,
            # So that ==, `dataclasses.replace` and the like treat a view as the class that the user wrote.
            "__class__": property(lambda view: cls),
            "__setattr__": refuse,
            "__delattr__": refuse,
            "__copy__": ordinary,
            "__deepcopy__": lambda view, memo=None: copy.deepcopy(ordinary(view), memo),
            "__reduce_ex__": lambda view, protocol: (copy.copy, (ordinary(view),)),
        }
        if not hints.is_model(cls):
            members |= {name: _Unseen(name) for name in names}
        return types.new_class(cls.__name__, (cls,), exec_body=lambda body: body.update(members))

    def begin(self, given: Any, inherited: Values, watched: Watched) -> tuple[Writes, Writes]:
        if isinstance(given, self.cls):
            given = self._set_on(given)
        if not isinstance(given, Mapping):
            raise BadWrite(f"is a {type(given).__name__}. Pass a dict of fields or a {self.cls.__name__}.")
        given = self._rename(given)
        for name in given.keys() - self.fields.keys():
            self._admit_undeclared(name, None, watched)
        known = {**inherited, **given}
        defaults = {}
        for name, field in self.fields.items():
            if name not in known:
                if name in self._defaults:
                    known[name] = defaults[name] = self._defaults[name](known)
                elif name not in self.empty and not self._derived(name):
                    raise BadWrite(f"lacks {field.name!r}, which has no default.", name)
        return self._construct(dict(given), defaults, Values({**self.empty, **inherited}), watched)

    def export(self, values: Values) -> Any:
        return restore(self.cls, {name: thaw(value) for name, value in values.items() if name in self.fields})

    def complete(self, values: Values, watched: Watched) -> Values:
        known = dict(values)
        for name, make in self._defaults.items():
            if name not in known:
                known[name] = freeze(make(known), name, watched)
        return Values(known)

    def _set_on(self, instance: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _rename(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return given

    def _derived(self, name: str) -> bool:
        return False

    def _construct(self, given: Writes, defaults: Writes, values: Values, watched: Watched) -> tuple[Writes, Writes]:
        raise NotImplementedError


def _frozen(writes: Mapping[str, Any], watched: Watched) -> Writes:
    return {name: replacement(None, value, name, watched) for name, value in writes.items()}


def _loose(value: Any) -> Any:
    return value.copy() if type(value) in CONTAINERS else value


class DataclassSchema(ClassSchema):
    def __init__(self, declared: Any) -> None:
        super().__init__(declared)
        cls = self.cls
        self._arguments = {field.name for field in dataclasses.fields(cls) if field.init}
        self.validates = hasattr(cls, "__post_init__") or hasattr(cls, "__pydantic_validator__")

    def _view(self, cls: Any, values: Values) -> Any:
        view = object.__new__(cls)
        _assign(view, "__dict__", dict(values))
        return view

    def check(self, writes: Mapping[str, Any], values: Values, watched: Watched, whole: bool = True) -> Writes:
        checked = super().check(writes, values, watched)
        if self.validates and whole and checked:
            self.validate(self.apply(values, checked, {}), checked)
        return checked

    def validate(self, values: Values, written: Collection[str]) -> None:
        try:
            self.cls(**{name: _loose(value) for name, value in values.items() if name in self._arguments})
        except Exception:  # It may only have wanted to change what is frozen. A whole copy costs too much to go first.
            self._instance(values, written)

    def _set_on(self, instance: Any) -> dict[str, Any]:
        # A default doesn't use up the one write to a `once` field.
        return {
            field.name: getattr(instance, field.name)
            for field in dataclasses.fields(self.cls)
            if field.name not in self.once or getattr(instance, field.name) is not field.default
        }

    def _derived(self, name: str) -> bool:
        return name not in self._arguments

    def _instance(self, values: Values, written: Collection[str]) -> Any:
        try:
            return self.cls(**{name: thaw(value) for name, value in values.items() if name in self._arguments})
        except (ValueError, TypeError, AssertionError) as error:
            field = next(iter(written), None)
            problem = f"wrote {', '.join(map(repr, written))}, and {self.cls.__name__} refused: {_reason(error)}"
            raise BadWrite(problem, field) from error

    def _construct(self, given: Writes, defaults: Writes, values: Values, watched: Watched) -> tuple[Writes, Writes]:
        defaults, writes = _frozen(defaults, watched), Schema.check(self, given, values, watched)
        if self.validates:
            # What __post_init__ sets is part of the input.
            state = self.apply(Values({**values, **defaults}), writes, {})
            instance = self._instance(state, writes)
            for name in getattr(instance, "__dict__", {}).keys() - self.fields.keys():
                if not name.startswith("__"):
                    raise BadWrite(f"gets {name!r} from __post_init__. Declare it as a field, with field(init=False).")
            for name in self.fields:
                if hasattr(instance, name) and (name not in state or getattr(instance, name) != state[name]):
                    value = freeze(getattr(instance, name), name, watched)
                    if name in writes or name in values:
                        writes[name] = Overwrite(value) if name in self.reduced else value
                    else:
                        defaults[name] = value
        return defaults, writes


class PydanticSchema(ClassSchema):
    """Pydantic judges plain fields itself: as the model asks for the input, strictly for writes."""

    validates = True

    def __init__(self, cls: Any) -> None:
        if tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 11):
            raise GraphError([f"A pydantic schema needs pydantic 2.11 or later, and this is {pydantic.VERSION}."])
        if not cls.__pydantic_complete__:
            cls.model_rebuild()
        super().__init__(cls)
        self._aliases = {
            alias: name
            for name, field in cls.model_fields.items()
            if isinstance(alias := field.validation_alias, str) and alias not in self.fields
        }
        decorators = cls.__pydantic_decorators__
        self._model_rules = bool(decorators.model_validators or decorators.root_validators)
        validators = [*decorators.field_validators.values(), *decorators.validators.values()]
        validated = {name for validator in validators for name in validator.info.fields}
        ruled = {
            name
            for name, field in cls.model_fields.items()
            if self._model_rules or validated & {name, "*"} or len(field.metadata) > len(self.fields[name].reducers)
        }
        self._constrained = ruled & self.reduced.keys()
        """Reduced fields whose whole value must be validated: their rules say nothing of a single write."""
        self._piecewise = (
            {name for name, field in cls.model_fields.items() if get_origin(field.annotation) in (list, dict)}
            - ruled
            - self.reduced.keys()
        )
        """Lists and dicts with rules only for their items. Those that a write keeps need no validating."""
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        self._parts = {
            name: pydantic.TypeAdapter(tuple[field.hint], config=config)  # type: ignore[name-defined]
            for name, field in self.reduced.items()
        }

    def add_namespace(self, name: str) -> bool:
        self._parts.pop(name, None)
        return super().add_namespace(name)

    def _view(self, cls: Any, values: Values) -> Any:
        view = object.__new__(cls)
        _fill_model(self.cls, view, dict(values))
        return view

    def check(self, writes: Mapping[str, Any], values: Values, watched: Watched, whole: bool = True) -> Writes:
        checked, plain = self._check_reduced(writes, watched, strict=True)
        totals = self._constrained.intersection(checked) if whole else ()
        if plain or totals:
            state = {**(self.apply(values, checked, {}) if totals else values), **plain}
            made = self._assign(state, [*plain, *totals], values)
            checked |= {name: replacement(values.get(name), made[name], name, watched) for name in plain}
        return checked

    def validate(self, values: Values, written: Collection[str]) -> None:
        names = [name for name in written if name in self._constrained]
        if names or self._model_rules:
            self._assign(dict(values), names or list(written)[:1], values)

    def _assign(self, values: dict[str, Any], names: list[str], before: Values) -> dict[str, Any]:
        """`values` after pydantic has validated an assignment to each of `names`. Those of `before` have passed."""
        scratch = restore(self.cls, values)
        for name in names:
            value = vars(scratch)[name]
            places = changed(before.get(name), value) if name in self._piecewise else None
            made = None if places is None else self._with_new_items(scratch, name, value, places)
            if made is None:
                made = self._validated(scratch, name, value)
            vars(scratch)[name] = made
            if name in self._constrained:
                self._check_kept(name, value, made)
        return dict(vars(scratch))

    def _validated(self, scratch: Any, name: str, value: Any) -> Any:
        try:
            self.cls.__pydantic_validator__.validate_assignment(scratch, name, value, strict=True)
        except ValueError as error:
            raise self.fields[name].refusal(value, _reason(error)) from None
        return vars(scratch)[name]

    def _with_new_items(self, scratch: Any, name: str, value: Any, places: Sequence[Any]) -> Any:
        """`value` with the items at `places` validated. None if that dropped one, or changed a key."""
        if isinstance(value, dict):
            made = self._validated(scratch, name, {key: value[key] for key in places})
            return {**value, **made} if list(made) == places else None
        made = self._validated(scratch, name, [value[place] for place in places])
        if len(made) != len(places):
            return None
        items = list(value)
        for place, item in zip(places, made, strict=True):
            items[place] = item
        return items

    def _check_kept(self, name: str, value: Any, validated: Any) -> None:
        if validated is not value and validated != value:
            reason = "a validator would change it, but a field with a reducer is only checked. Validate its items"
            raise self.fields[name].refusal(value, reason)

    def check_alone(self, name: str, write: Any) -> None:
        self._check_reduced({name: write}, {}, strict=True)

    def _check_reduced(self, writes: Mapping[str, Any], watched: Watched, strict: bool | None) -> tuple[Writes, Writes]:
        """The checked writes to reduced fields, and the others as they came."""
        checked, plain = {}, {}
        for name, write in writes.items():
            field = self.fields.get(name) or self._admit_undeclared(name, write, watched)
            replaces = type(write) is Overwrite
            value = write.value if replaces else write
            if not field.reduces:
                plain[name] = value
                continue
            if name not in self._parts:  # A namespace, whose writes are parts of a whole.
                checked[name] = field.admit(write, watched)
                continue
            if replaces or field.kind != "custom":
                try:
                    (value,) = self._parts[name].validator.validate_python((value,), strict=strict)
                except ValueError as error:
                    raise field.refusal(value, _reason(error)) from None
            value = freeze(value, name, watched)
            checked[name] = Overwrite(value) if replaces else value
        return checked, plain

    def _set_on(self, instance: Any) -> dict[str, Any]:
        # What a factory made for this instance, such as an id, is kept. Other defaults stay defaults.
        made = {name for name, field in self.cls.model_fields.items() if field.default_factory} - self.reduced.keys()
        return {name: value for name, value in instance if name in instance.model_fields_set or name in made}

    def _rename(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {self._aliases.get(name, name): value for name, value in given.items()}

    def _construct(self, given: Writes, defaults: Writes, values: Values, watched: Watched) -> tuple[Writes, Writes]:
        writes, plain = self._check_reduced(given, watched, strict=None)
        reduced = self.apply(values, writes, {})
        state = {**reduced, **plain}
        try:
            arguments = {name: thaw(value) for name, value in state.items() if name not in defaults}
            instance = self.cls.model_validate(arguments, by_name=True)
        except ValueError as error:
            raise BadWrite(f"does not fit {self.cls.__name__}: {_reason(error)}.") from None
        made = vars(instance)
        for name in self._constrained.intersection(writes):
            self._check_kept(name, reduced[name], made[name])
        return (
            _frozen({name: made[name] for name in defaults}, watched),
            writes | _frozen({name: made[name] for name in plain}, watched),
        )


def _reason(error: Exception) -> str:
    """Why a value was refused. Pydantic's own text would quote the value and its keys."""
    if not hasattr(error, "errors"):
        return describe(error)
    problems = error.errors(include_input=False)[:5]
    return "; ".join(f"{''.join(map(str, problem['loc'][:1]))}: {problem['msg']}".lstrip(": ") for problem in problems)
