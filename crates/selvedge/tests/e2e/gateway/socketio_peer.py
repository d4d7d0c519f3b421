"""A real Socket.IO robot, or a client of two such robots.

socketio_peer.py robot NAME HOST PORT
socketio_peer.py client GATEWAY_URL QUIET_SECONDS
"""

import asyncio
import itertools
import sys

import aiohttp
import socketio
import uvicorn

NAMESPACE = "/smcp"
PATIENCE = 60
TENANT = "tenant-a"
TRANSPORTS = [["polling"], ["websocket"], ["polling", "websocket"]]


def run_robot(name: str, host: str, port: int) -> None:
    # Not the aiohttp driver, which keeps only the first piece of a large POST.
    # No ping falls within a run, so a quiet session is really quiet.
    server = socketio.AsyncServer(async_mode="asgi", ping_interval=600)

    @server.on("who", namespace=NAMESPACE)
    async def who(sid: str, text: str) -> dict[str, str]:
        environ = server.get_environ(sid, NAMESPACE)
        return {
            "robot": name,
            "text": text,
            "rid": environ["HTTP_X_TF_ROBOTID"],
            "namespace": environ["HTTP_X_TF_NAMESPACE"],
            "token": environ["HTTP_ACCESS_TOKEN"],
        }

    uvicorn.run(socketio.ASGIApp(server), host=host, port=port, access_log=False)


async def converse(
    url: str, quiet: float, robot: str, source: str, transports: list[str]
) -> None:
    headers = {"access_token": "t"}
    if source == "query":
        url += f"?namespace={TENANT}&rid={robot}"
    elif source == "cookie":
        headers["Cookie"] = f"tfNamespace={TENANT}; tfRobotId={robot}"
    else:
        headers |= {"X-TF-Namespace": TENANT, "X-TF-RobotId": robot}

    # Headers given to `connect` would go with the first poll only.
    session = aiohttp.ClientSession(headers=headers)
    client = socketio.AsyncClient(reconnection=False, http_session=session)
    await client.connect(
        url,
        transports=transports,
        namespaces=[NAMESPACE],
        wait_timeout=PATIENCE,
    )
    case = f"{robot} by {source} over {'+'.join(transports)}"
    expected = {"robot": robot, "rid": robot, "namespace": TENANT, "token": "t"}
    for pause, text in [(0, "héllo"), (0, "x" * 300_000), (quiet, "still here")]:
        await asyncio.sleep(pause)
        answer = await client.call("who", text, namespace=NAMESPACE, timeout=PATIENCE)
        assert answer == expected | {"text": text}, case
    assert client.transport() == transports[-1], case
    # A graceful disconnect would wait for the open poll, until the next ping.
    await client.eio.disconnect(abort=True)
    await session.close()
    print(f"passed: {case}", flush=True)


async def run_client(url: str, quiet: float) -> None:
    cases = itertools.product(["r1", "r2"], ["query", "cookie", "header"], TRANSPORTS)
    await asyncio.gather(*(converse(url, quiet, *case) for case in cases))


match sys.argv[1:]:
    case ["robot", name, host, port]:
        run_robot(name, host, int(port))
    case ["client", url, quiet]:
        asyncio.run(run_client(url, float(quiet)))
    case _:
        sys.exit(__doc__)
