import asyncio
import gc

from fanin.examples.service.lookups import HttpDesk, client_for, serving_lookups
from fanin.examples.support_ticket import LocalDesk


async def test_a_lookup_cancelled_at_any_moment_keeps_no_place_in_the_pool():
    with serving_lookups(LocalDesk()) as url:
        for turns in range(1, 25):
            async with client_for(url) as client:
                lookup = asyncio.create_task(HttpDesk(client).find_order("O-2001"))
                for _ in range(turns):
                    await asyncio.sleep(0)
                lookup.cancel()
                await asyncio.wait([lookup])
                assert [held for held in client._transport._pool.connections if not held.is_idle()] == [], turns
    gc.collect()  # A socket that was left open warns here.
