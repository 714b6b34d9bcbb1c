"""Wire format 2: a packet is delivered unaltered and at most once, whatever the link or a restart does."""

import ipaddress
import itertools
import multiprocessing
import os
import random
import subprocess
import time

import pytest

import gateway_sites
from farseal.gateway import control
from gateway_sites import SECRET, dropping, ethernet, inside, mended, numbered
from memnodes import wait_until
from sm4_oracle import Enc, sealed

WINDOW = 16_320
SECOND = 10**9
CORES = sorted(os.sched_getaffinity(0))[:4]
_keys = (number.to_bytes(16, "big") for number in itertools.count(1))


@pytest.fixture(scope="module")
def bridged(tmp_path_factory):
    with gateway_sites.sites(tmp_path_factory.mktemp("sites")) as made:
        made.bridge()
        yield made


@pytest.fixture
def sites(bridged):
    """With a key that neither site has had before."""
    bridged.keys = {1: next(_keys)}
    for site in bridged.both:
        site.attach(bridged.keys)
    return bridged


def restart(site, keys):
    """Like a reboot, it loses all that the kernel held."""
    inside(site.gateway, control.detach, "wan")
    site.attach(keys)


def deliver(sites, frames, core=None):
    return sites.carry(frames, from_link=True, core=core)[1]


def get_ticket(sites, frame=None):
    """Returns what the link saw of the one packet that it takes, and what arrived."""

    def offers():
        return sites.paris.status()["counters"]["offers_received"]

    before = offers()
    carried = sites.carry([frame or numbered(0)])
    wait_until(lambda: offers() > before)
    return carried


def as_paris(sites, number, proof, salt=b"another boot"):
    return mended(sealed(numbered(number), sites.keys[1], "paris", "berlin", salt, number, proof))


@pytest.mark.parametrize("version", [4, 6])
def test_only_what_routers_change_may_change(sites, version):
    frame = numbered(1, version)
    udp = {4: 34, 6: 54}[version]
    # DSCP, ECN, the flow label, the TTL, and the checksums, which `mended` puts back.
    free = {4: {15, 22, 24, 25}, 6: {15, 16, 17, 21}}[version] | {udp + 6, udp + 7}
    [seen] = sites.withhold([frame])
    altered = [
        mended(seen[:at] + bytes([seen[at] ^ bit]) + seen[at + 1 :], udp)
        for at in sorted(set(range(14, len(seen))) - free)
        for bit in (0x10, 0x80, 0x01)
        if (version, at, bit) != (6, 14, 0x01)  # DSCP
    ]
    before = sites.berlin.status()
    # One that no longer goes to the gateway's port passes, as any other traffic would.
    assert not [each for each in deliver(sites, altered) if frame[-8:] in each]
    after = sites.berlin.status()
    assert after["counters"]["decrypted"] == before["counters"]["decrypted"]
    assert after["dropped"]["bad_tag"] - before["dropped"]["bad_tag"] > 3 * (len(seen) - udp - 16)
    assert deliver(sites, [seen]) == [frame]


def test_ip_options_are_authenticated(sites):
    plain = numbered(1)
    header = b"\x46" + plain[15:16] + (len(plain) - 10).to_bytes(2, "big") + plain[18:34] + b"\x94\x04\0\0"
    frame = mended(plain[:14] + header + plain[34:], 38)
    [seen] = sites.withhold([frame])
    with dropping(sites.berlin, bad_tag=1):
        assert deliver(sites, [mended(seen[:37] + b"\1" + seen[38:], 38), seen]) == [frame]


def test_a_packet_is_refused_by_its_sender_and_by_another_peer_with_its_key(sites):
    oslo = f'[peers.oslo]\nnetworks = ["10.3.0.0/16"]\nkeys.1 = "{sites.keys[1].hex()}"\n'
    for site in sites.both:
        site.attach(sites.keys, more_peers=oslo)
    for_oslo = numbered(1)[:30] + ipaddress.ip_address("10.3.0.2").packed + numbered(1)[34:]
    seen, seen_for_oslo = sites.withhold([numbered(1), mended(for_oslo)])
    reflected = mended(bytes(ethernet(2))[:12] + seen[12:26] + seen[30:34] + seen[26:30] + seen[34:])
    with dropping(sites.paris, wrong_key=1):
        assert sites.carry([reflected], sender=2, from_link=True)[1] == []
    with_berlins_check = mended(seen_for_oslo[:46] + seen[46:50] + seen_for_oslo[50:])
    with dropping(sites.berlin, wrong_key=1, bad_tag=1):
        assert deliver(sites, [seen_for_oslo, with_berlins_check]) == []


def test_neither_bare_ctr_nor_cleartext_is_accepted(sites):
    sites.paris.attach(sites.keys, top='mode = "ctr"')
    with dropping(sites.berlin, wrong_mode=1, cleartext=1):
        [seen], arrived = sites.carry([numbered(1)])
        assert (Enc.parse(seen).version, arrived) == (1, [])
        assert deliver(sites, [numbered(1)]) == []


def test_accepting_bare_ctr_from_one_peer_opens_no_other(sites):
    oslo = f'[peers.oslo]\nnetworks = ["10.3.0.0/16"]\nmode = "ctr"\nkeys.1 = "{sites.keys[1].hex()}"\n'
    sites.berlin.attach(sites.keys, more_peers=oslo)
    sites.paris.attach(sites.keys, top='mode = "ctr"')
    with dropping(sites.berlin, wrong_mode=1):
        assert sites.carry([numbered(1)])[1] == []


def test_the_window_takes_any_order_and_nothing_twice(sites):
    stamp = time.time_ns()
    newest = 100_000 * 64  # the first of its row, which leaves the window at its shortest
    late = random.Random(1).sample(range(newest - WINDOW + 1, newest), 300)
    numbers = [newest, newest - WINDOW, *late]
    frames = [as_paris(sites, number, stamp) for number in numbers]
    with dropping(sites.berlin, replayed=len(frames), too_late=1):
        assert deliver(sites, frames + frames[::-1]) == list(map(numbered, numbers))
        assert deliver(sites, [as_paris(sites, newest - WINDOW - 64, stamp)]) == []


def test_a_forged_number_does_not_move_the_window(sites):
    first, second = sites.withhold([numbered(1), numbered(2)])
    with dropping(sites.berlin, bad_tag=1):
        forged = mended(second[:62] + b"\1" + second[63:])
        assert deliver(sites, [first, forged, second]) == [numbered(1), numbered(2)]


def test_cores_that_get_the_same_packets_at_once_deliver_each_once(sites):
    get_ticket(sites)
    frames = [numbered(number) for number in range(4000)]
    on_link = sites.withhold(frames)

    forking = multiprocessing.get_context("fork")  # threads would take turns
    ready = forking.Barrier(len(CORES))

    def flood(core):
        with gateway_sites.on_core(core):
            ready.wait()
            for seen in on_link:
                sites.berlin.link.send(seen)

    floods = [forking.Process(target=flood, args=(core,)) for core in CORES]
    with dropping(sites.berlin, replayed=len(frames) * (len(CORES) - 1)):
        for each in floods:
            each.start()
        for each in floods:
            each.join()
        assert sorted(frame for core in CORES for frame in deliver(sites, [], core)) == sorted(frames)


def test_an_attach_forgets_nothing_and_loses_nothing(sites):
    recorded = get_ticket(sites)[0] + sites.carry([numbered(1)])[0]
    on_the_way = sites.withhold([numbered(2)])
    for site in sites.both:
        site.attach(sites.keys | {2: SECRET}, top="blocks = 2")
    with dropping(sites.berlin, replayed=2):
        assert sites.carry([numbered(3)])[1] == [numbered(3)]
        assert deliver(sites, recorded + on_the_way) == [numbered(2)]


@pytest.mark.parametrize(("loss", "version"), [("state", 4), ("record too", 6), ("key for a while", 4)])
def test_a_receiver_that_lost_its_state_refuses_replays_and_takes_new_packets(sites, loss, version):
    recorded = get_ticket(sites, numbered(0, version))[0] + sites.carry([numbered(1, version)])[0]
    if loss == "key for a while":
        sites.berlin.attach({1: SECRET})
        sites.berlin.attach(sites.keys)
    else:
        if loss == "record too":
            sites.berlin.record.unlink()
        restart(sites.berlin, sites.keys)
    offers = sites.paris.status()["counters"]["offers_received"]
    with dropping(sites.berlin, no_ticket=4):
        assert deliver(sites, recorded) == []
        wait_until(lambda: sites.paris.status()["counters"]["offers_received"] == offers + 2)
        assert sites.carry([numbered(3, version)])[1] == [numbered(3, version)]
        assert deliver(sites, recorded) == []


def test_after_a_restart_no_clock_is_trusted(sites):
    """To Berlin, a stamp that is ahead is just what its own clock going back would leave."""
    ahead = as_paris(sites, 1, time.time_ns() + 4 * SECOND)
    assert deliver(sites, [ahead]) == [numbered(1)]
    restart(sites.berlin, sites.keys)
    with dropping(sites.berlin, no_ticket=2):
        assert deliver(sites, [ahead, as_paris(sites, 2, time.time_ns())]) == []


def test_old_stamps_are_refused_once_a_clock_that_was_behind_is_right(sites, monkeypatch):
    """To the gateway, the clock has gone forward by as much as the time namespace sets the boot back."""
    earlier = ["unshare", "-fT", "--boottime=-70"]
    if subprocess.run([*earlier, "true"], check=False).returncode != 0:
        pytest.skip("this needs time namespaces, and a machine that has been up for 70 s")
    monkeypatch.setattr(sites.berlin.gateway, "prefix", [*sites.berlin.gateway.prefix, *earlier])
    sites.berlin.command("attach", sites.berlin.file)
    with dropping(sites.berlin, no_ticket=1):
        assert deliver(sites, [as_paris(sites, 1, time.time_ns())]) == []
        assert deliver(sites, [as_paris(sites, 2, time.time_ns() + 70 * SECOND)]) == [numbered(2)]


@pytest.mark.parametrize("error_seconds", [-86_400, 86_400])
def test_a_peer_with_a_wrong_clock_gets_in_by_a_ticket(sites, error_seconds):
    sites.berlin.link.drain()
    stamp = time.time_ns() + error_seconds * SECOND
    assert deliver(sites, [as_paris(sites, 0, stamp)]) == []
    offer = Enc.parse(next(filter(gateway_sites.is_offer, iter(sites.berlin.link.receive, None))))
    text = offer.decrypt(sites.keys[1], "berlin", "paris")
    assert text[:20] == b"another boot" + stamp.to_bytes(8, "big")
    ticket = int.from_bytes(text[20:], "big")
    assert deliver(sites, [as_paris(sites, 1, ticket)]) == [numbered(1)]
    with dropping(sites.berlin, no_ticket=1):  # a ticket serves one start
        assert deliver(sites, [as_paris(sites, 1, ticket, b"a third boot")]) == []


def test_a_sender_that_restarts_is_accepted_and_its_earlier_starts_are_not(sites):
    recorded = []
    for _ in range(2):
        on_link, arrived = get_ticket(sites)
        assert arrived == [numbered(0)]
        recorded += on_link + sites.carry([numbered(1)])[0]
        restart(sites.paris, sites.keys)
    assert get_ticket(sites)[1] == [numbered(0)]
    with dropping(sites.berlin, no_ticket=4):
        assert deliver(sites, recorded) == []
        assert sites.carry([numbered(2)])[1] == [numbered(2)]
    assert len({Enc.parse(seen).salt for seen in recorded}) == 2


def test_both_restart_and_old_offers_change_nothing(sites):
    sites.berlin.link.drain()
    get_ticket(sites)
    sites.carry([numbered(1)])
    for site in sites.both:
        restart(site, sites.keys)
    assert get_ticket(sites)[1] == []
    assert sites.carry([numbered(2)])[1] == [numbered(2)]
    restart(sites.berlin, sites.keys)
    get_ticket(sites)
    offers = list(filter(gateway_sites.is_offer, sites.berlin.link.drain()))
    assert len(offers) == 3
    assert sites.carry(offers[::-1], sender=2, from_link=True)[1] == []
    with dropping(sites.berlin):
        assert sites.carry([numbered(3)])[1] == [numbered(3)]
