"""The choice of timestamps, against a device that exists only as answers to ioctl."""

import ctypes
import errno
import os
import struct

import pytest

from farseal import native
from farseal_loadgen import remote, timestamps
from farseal_loadgen.address import Address
from farseal_loadgen.errors import LoadError
from farseal_loadgen.timestamps import Nic, Stamper, best_stamper, nic_of
from farseal_loadgen.workloads import EchoWorkload
from udp_servers import client_of, scripted

pytestmark = pytest.mark.alone

OFF, PTP_ONLY, EVERYTHING = (0, 0, 0), (0, 1, 12), (0, 1, 1)
SOFTWARE, HARDWARE = 0b0011010, 0b1011111
ALL_FILTER, PTP_FILTER = 1 << 1, 1 << 12


class FakeDevice:
    def __init__(self, config, abilities=HARDWARE, filters=ALL_FILTER | PTP_FILTER, privileged=True):
        self.configs = [config]
        self._info = struct.pack("=IIiI3II3I", 0x41, abilities, 0, 0b11, 0, 0, 0, 1 | filters, 0, 0, 0)
        self._privileged = privileged

    def ioctl(self, _socket, request, ifreq):
        name, address = struct.unpack_from("16sP", ifreq)
        assert name.rstrip(b"\0") == b"fake0"
        if request == timestamps.SIOCSHWTSTAMP:
            if not self._privileged:
                raise OSError(errno.EPERM, os.strerror(errno.EPERM))
            self.configs.append(struct.unpack("3i", ctypes.string_at(address, 12)))
        else:
            answer = self._info if request == timestamps.SIOCETHTOOL else struct.pack("3i", *self.configs[-1])
            ctypes.memmove(address, answer, len(answer))


@pytest.fixture
def plug_in(monkeypatch):
    def plug(device):
        monkeypatch.setattr(timestamps, "fcntl", device)
        return Nic("fake0", None)

    return plug


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (FakeDevice(EVERYTHING), Stamper.NIC),
        (FakeDevice(OFF), Stamper.KERNEL),
        (FakeDevice(PTP_ONLY), Stamper.KERNEL),
        (FakeDevice(EVERYTHING, abilities=SOFTWARE), Stamper.KERNEL),
    ],
)
def test_a_device_is_used_as_it_is_found(plug_in, device, expected):
    with best_stamper(plug_in(device), may_configure=False) as stamper:
        assert stamper == expected
    assert len(device.configs) == 1


def test_a_device_is_configured_if_asked_and_put_back_after_a_failure(plug_in):
    device = FakeDevice(PTP_ONLY)
    with pytest.raises(KeyError, match="NIC"), best_stamper(plug_in(device), may_configure=True) as stamper:
        raise KeyError(stamper.name)
    assert device.configs == [PTP_ONLY, EVERYTHING, PTP_ONLY]


@pytest.mark.parametrize(
    ("device", "reason"),
    [
        (FakeDevice(OFF, privileged=False), "not permitted"),
        (FakeDevice(OFF, abilities=SOFTWARE), "no hardware"),
        (FakeDevice(OFF, filters=PTP_FILTER), "no hardware"),
    ],
)
def test_asking_for_what_cannot_be_had_is_an_error(plug_in, device, reason):
    with pytest.raises(LoadError, match=reason), best_stamper(plug_in(device), may_configure=True):
        pass
    assert device.configs == [OFF]


def test_loopback_has_no_hardware():
    with scripted() as url, client_of(url) as client:
        assert nic_of(client) is None
        assert not Nic("lo", client).can_stamp()


def test_a_nic_that_gives_no_stamps_is_not_believed(plug_in, monkeypatch, capsys):
    nic = plug_in(FakeDevice(EVERYTHING))
    monkeypatch.setattr(remote, "nic_of", lambda _: nic)
    with (
        scripted() as url,
        remote.connect(native.library(), Address.parse(url), "echo", EchoWorkload(), 1) as generator,
    ):
        point = generator.measure(300, 2 * 10**8)
    assert "the NIC gave no timestamps" in capsys.readouterr().err
    assert (point["timestamps"], point["timestamp_source"]) == ("software", "kernel")
    assert point["wire"]["samples"] > 0
