"""Drives a controller on loopback with ioFog's Python SDK: PORT USER PASSWORD."""

import sys
from pathlib import Path

import requests
from iofog.rest.controller.client import Client


def main(port: str, user: str, password: str) -> None:
    client = Client("127.0.0.1", port, user, password)
    assert client.get_status()["status"] == "online"

    client.create_agent("hub", "192.0.2.1")
    mill = client.create_agent("mill", "192.0.2.2", "arm")
    assert client.get_agent_uuid("mill") == mill
    assert client.get_provision_key("mill")
    client.patch_agent("mill", {"description": "by the river"})

    created = client.create_app_from_yaml(Path(__file__).with_name("application.yaml"))
    application = client.get_app("flour")
    assert application["id"] == created["id"]
    assert application["isActivated"]
    [sieve] = application["microservices"]
    assert sieve["iofogUuid"] == mill
    assert [image["archId"] for image in sieve["images"]] == [1, 2]
    assert sieve["cmd"] == ["--fine"]
    assert sieve["env"] == [{"key": "MESH", "value": "200"}]
    assert sieve["volumeMappings"][0]["containerDestination"] == "/grain"
    assert sieve["config"] == '{"speed":3}'

    client.delete_app("flour")
    try:
        client.get_app("flour")
    except requests.HTTPError as error:
        assert error.response.status_code == 404
    else:
        raise AssertionError("the application is still there")
    client.delete_agent("mill")


if __name__ == "__main__":
    main(*sys.argv[1:])
