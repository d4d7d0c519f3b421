"""Qpid Proton clients for the tests in proton.rs: CASE FLEET_DIR NODE=IP..."""

import hashlib
import random
import sys
import time
from pathlib import Path

from proton import Condition, Delivery, Handler, Message, SSLDomain
from proton.reactor import Container

CASE, FLEET = sys.argv[1], Path(sys.argv[2])
HOSTS = dict(argument.split("=") for argument in sys.argv[3:])
PATIENCE = 45

container = Container()
container.timeout = 0.05


class Pump(Handler):
    """Leaves credit and settlement to the cases, and keeps what they may ask about."""

    def __init__(self):
        self.failures = {}

    def on_transport_error(self, event):
        self.failures[event.connection] = event.transport.condition


pump = Pump()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out; failures: {pump.failures}"
        container.process()
    return result


def files_of(node):
    return FLEET / node / "certs" / f"router-local-agent-{node}"


def dial(router, files, **options):
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(str(files_of("near") / "ca.crt"))
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
    if files:
        domain.set_credentials(str(files / "tls.crt"), str(files / "tls.key"), None)
    url = f"amqps://{HOSTS[router]}:5671"
    options |= {"handler": pump, "reconnect": False, "allowed_mechs": "EXTERNAL"}
    return container.connect(url, ssl_domain=domain, **options)


def connect(node, router=None, **options):
    return dial(router or node, files_of(node), **options)


def plain(router):
    url = f"amqp://{HOSTS[router]}:5672"
    return container.connect(url, handler=pump, reconnect=False)


def attached(link):
    until(lambda: not link.state & link.REMOTE_UNINIT)
    return link


def sender(connection, address):
    name = str(random.random())
    return attached(container.create_sender(connection, address, name=name))


def receiver(connection, address, credit=100_000, **options):
    name = str(random.random())
    link = container.create_receiver(connection, address, name=name, **options)
    link.flow(credit)
    return attached(link)


def send(link, body, **fields):
    return link.send(Message(body=body, **fields))


def take(link, state=Delivery.ACCEPTED):
    delivery = until(lambda: link.current and not link.current.partial and link.current)
    message = Message()
    message.decode(link.recv(delivery.pending))
    link.advance()
    if state:
        delivery.update(state)
        delivery.settle()
    return message, delivery


def outcome(delivery):
    until(lambda: delivery.settled)
    return delivery.remote_state


def expect(link, numbers):
    for number in numbers:
        assert take(link)[0].body == number


def all_accepted(deliveries):
    assert all(outcome(delivery) == Delivery.ACCEPTED for delivery in deliveries)


def hear_from(near, other):
    """Routes keep their order, so one that is made later proves the earlier ones."""
    address = f"~{random.random()}"
    probe = receiver(other, address)
    send(sender(near, address), 0)
    take(probe)


def ordering():
    into, out = sender(connect("near"), CASE), receiver(connect("far"), CASE)
    sent = [send(into, number) for number in range(3000)]
    expect(out, range(3000))
    all_accepted(sent)


def outcomes():
    far = connect("far")
    into, out = sender(plain("near"), CASE), receiver(far, CASE)
    for state in (
        Delivery.ACCEPTED,
        Delivery.REJECTED,
        Delivery.RELEASED,
        Delivery.MODIFIED,
    ):
        sent = send(into, "m")
        _, delivery = take(out, None)
        delivery.local.condition = Condition("x:no", "not today")
        delivery.local.undeliverable = True
        delivery.update(state)
        delivery.settle()
        assert outcome(sent) == state
        assert (
            state != Delivery.REJECTED
            or sent.remote.condition.description == "not today"
        )
        assert state != Delivery.MODIFIED or sent.remote.undeliverable
    sent = send(into, "never settled")
    take(out, None)
    far.close()
    assert outcome(sent) == Delivery.MODIFIED and sent.remote.failed
    until(lambda: into.credit == 0)


def multicast():
    near = connect("near")
    into = sender(near, "mc/news")
    outs = []
    for connection in near, connect("far"), plain("far"), connect("guest", "shared"):
        outs.append(receiver(connection, "mc/news"))
        hear_from(near, connection)
    sent = [send(into, number) for number in range(300)]
    for out in outs:
        expect(out, range(300))
    all_accepted(sent)


def request_and_reply():
    near, far = connect("near"), connect("far")
    requests, relay = receiver(far, CASE), sender(far, None)
    assert "ANONYMOUS-RELAY" in list(far.remote_offered_capabilities)
    into, replies = sender(near, CASE), receiver(near, None, dynamic=True)
    for number in range(20):
        send(into, number, reply_to=replies.remote_source.address)
        request, _ = take(requests)
        send(relay, request.body * 2, address=request.reply_to)
        expect(replies, [number * 2])


def slow_receiver():
    into, slow = (
        sender(connect("near"), CASE),
        receiver(connect("guest", "shared"), CASE, 1),
    )
    held = send(into, "held")
    take(slow, None)
    fast = receiver(connect("far"), CASE)
    sent = [send(into, number) for number in range(1000)]
    expect(fast, range(1000))
    all_accepted(sent)
    assert not held.settled


def abort():
    into, out = sender(connect("near"), CASE), receiver(connect("far"), CASE)
    doomed = into.delivery("doomed")
    into.stream(bytes(500_000))
    until(lambda: out.current)
    doomed.abort()
    until(lambda: out.current.aborted)
    out.current.settle()
    sent = send(into, 1)
    expect(out, [1])
    all_accepted([sent])


def drain():
    near = connect("near")
    into, out = sender(near, CASE), receiver(connect("far"), CASE, 0)
    sent = send(into, 1)

    def poll():
        out.drain(10)
        until(lambda: not out.draining())
        return out.queued

    until(poll)
    expect(out, [1])
    assert out.credit == 0
    all_accepted([sent])


def heartbeats():
    near = connect("near", heartbeat=4)
    hear_from(near, near)
    assert near.transport.remote_idle_timeout == 30
    frames = near.transport.frames_input
    until(lambda: near.transport.frames_input >= frames + 6)
    assert not pump.failures


def large_message():
    into, out = sender(connect("near"), CASE), receiver(connect("far"), CASE)
    block, blocks = random.Random(1).randbytes(1_000_000), 100
    sent, written, read = into.delivery("large"), hashlib.sha256(), hashlib.sha256()

    def absorb():
        if out.current and out.current.pending:
            read.update(out.recv(out.current.pending))
        return out.current

    for _ in range(blocks):
        into.stream(block)
        written.update(block)
        until(lambda: absorb() and sent.pending < len(block))
    into.advance()
    until(lambda: not absorb().partial)
    assert read.digest() == written.digest()
    delivery = out.current
    delivery.update(Delivery.ACCEPTED)
    delivery.settle()
    all_accepted([sent])


def killed_hub():
    into, out = sender(connect("near"), CASE), receiver(connect("far"), CASE, 1200)
    sent = [send(into, number) for number in range(3000)]
    expect(out, range(1000))
    print("in mid-flow")
    input()
    out.flow(1800)
    expect(out, range(1000, 3000))
    all_accepted(sent)


def refusals():
    # This comes first, because a container stops when its last connection ends.
    management = sender(connect("near"), "$management")
    assert until(lambda: management.remote_condition).name == "amqp:not-implemented"
    for files in None, FLEET / "exported" / "router-site-server-near":
        refused = dial("near", files)
        until(lambda refused=refused: refused in pump.failures)
        assert refused.remote_container is None
    stranger = connect("rival", "near")
    assert until(lambda: stranger.remote_condition).name == "amqp:unauthorized-access"


def other_tenant():
    far, near = connect("far"), connect("near", "hub")
    out, into = receiver(far, "mc/private"), sender(near, "mc/private")
    until(lambda: into.credit)
    rival = connect("rival", "hub")
    spy, forger = receiver(rival, "mc/other"), sender(rival, "mc/private")
    own = sender(near, "mc/other")
    forged = send(sender(rival, None), "forged", address="mc/private")
    assert outcome(forged) == Delivery.RELEASED
    assert (forger.credit, own.credit, spy.queued) == (0, 0, 0)
    send(into, 1)
    expect(out, [1])


if __name__ == "__main__":
    container.start()
    globals()[CASE]()
