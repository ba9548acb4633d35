import pytest

from onceper.delivery.addresses import Allowed

PUBLIC_ONLY = Allowed.parse(False)
NOT_PUBLIC = [
    *("0.0.0.0", "10.1.2.3", "100.64.0.0", "100.127.255.255", "127.0.0.1", "127.255.0.9", "169.254.1.1"),
    *("172.16.0.0", "172.31.255.255", "192.0.0.9", "192.0.2.1", "192.88.99.1", "192.168.0.1", "198.19.0.1"),
    *("198.51.100.1", "203.0.113.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"),
    *("::", "::1", "::7f00:1", "::ffff:127.0.0.1", "::ffff:8.8.8.8", "64:ff9b::a00:1", "64:ff9b::808:808"),
    *("64:ff9b:1::1", "100::1", "2001::1", "2001:db8::1", "2002:7f00:1::", "3fff::1", "5f00::1"),
    *("fc00::1", "fd12::1", "fe80::1", "fe80::1%lo", "fec0::1", "ff02::1"),
]


@pytest.mark.parametrize("ip", NOT_PUBLIC)
def test_an_address_that_is_not_public_needs_allow_private(ip):
    assert not PUBLIC_ONLY.permits(ip)
    assert Allowed.parse(True).permits(ip)


@pytest.mark.parametrize(
    "ip", ["1.1.1.1", "100.63.255.255", "100.128.0.0", "172.15.255.255", "172.32.0.0", "223.255.255.1", "2606:4700::1"]
)
def test_a_public_address_is_always_permitted(ip):
    assert PUBLIC_ONLY.permits(ip)
    assert Allowed.parse("10.0.0.0/8").permits(ip)


@pytest.mark.parametrize("text", ["", "localhost", "127.1", "2130706433"])
def test_what_is_not_plainly_an_address_is_refused(text):
    assert not PUBLIC_ONLY.permits(text)


def test_a_list_opens_its_own_networks_and_no_others():
    allowed = Allowed.parse([" 10.1.0.0/16", "192.168.0.7", "FD00::/8"])
    assert all(map(allowed.permits, ["10.1.9.9", "::ffff:10.1.9.9", "192.168.0.7", "fd00::5"]))
    assert not any(map(allowed.permits, ["10.2.0.1", "192.168.0.8", "127.0.0.1", "fc00::5"]))


def test_listing_nat64_opens_only_the_public_hosts_behind_it():
    allowed = Allowed.parse("64:ff9b::/96")
    assert allowed.permits("64:ff9b::8.8.8.8")
    assert not allowed.permits("64:ff9b::10.0.0.1")


def test_with_loopback_adds_loopback_to_what_was_listed():
    allowed = Allowed.parse("10.0.0.0/8").with_loopback()
    assert all(map(allowed.permits, ["127.0.0.1", "::1", "10.0.0.1"]))
    assert not allowed.permits("192.168.0.1")


def test_the_same_networks_make_the_same_dictionary_key():
    assert len({Allowed.parse("10.0.0.0/8"), Allowed.parse(["10.0.0.0/8"]), PUBLIC_ONLY, Allowed.parse([])}) == 2


@pytest.mark.parametrize("bad", ["intranet", "10.0.0.0/33", "10.0.0.1/8", "", ["10.0.0.0/8", 5], 1, None])
def test_a_bad_network_is_refused_by_the_name_of_the_option(bad):
    with pytest.raises(ValueError, match="allow_private"):
        Allowed.parse(bad)
