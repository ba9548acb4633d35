"""Which IP addresses a delivery may connect to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_address, ip_network

from onceper.model.outcome import Cause, Result

# Listed here because `is_global` answers differently from one Python release to the next.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # this host
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "169.254.0.0/16",  # link-local, where clouds serve credentials
        "172.16.0.0/12",
        "192.0.0.0/24",  # protocol assignments
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",
        "198.18.0.0/15",  # benchmarking
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/3",  # multicast, reserved, broadcast
        # The next three are all that lies outside 2000::/3, such as IPv4-mapped, NAT64, local and multicast addresses.
        "::/3",
        "4000::/2",
        "8000::/1",
        "2001::/23",  # protocol assignments, Teredo among them
        "2001:db8::/32",  # documentation
        "2002::/16",  # 6to4
        "3fff::/20",  # documentation
    )
)
_LOOPBACK = frozenset({ip_network("127.0.0.0/8"), ip_network("::1/128")})
_NAT64 = ip_network("64:ff9b::/96")


@dataclass(frozen=True, slots=True)
class Allowed:
    """Public addresses, plus the private ones that `allow_private` names."""

    everything: bool = False
    networks: frozenset[IPv4Network | IPv6Network] = frozenset()

    @classmethod
    def parse(cls, allow_private: bool | Iterable[str] | str) -> "Allowed":
        if isinstance(allow_private, bool):
            return cls(everything=allow_private)
        if isinstance(allow_private, str) or not isinstance(allow_private, Iterable):
            allow_private = [allow_private]
        return cls(networks=frozenset(_network(text) for text in allow_private))

    def with_loopback(self) -> "Allowed":
        return replace(self, networks=self.networks | _LOOPBACK)

    def permits(self, ip: str) -> bool:
        try:
            address = ip_address(ip)
        except ValueError:
            return False
        if self.everything:
            return True
        # A NAT64 address stands for the IPv4 address in its last four bytes. Someone on an IPv6-only network must
        # allow NAT64 to reach any IPv4 host, and that must not also allow the private ones.
        if address in _NAT64 and not self.permits(str(IPv4Address(address.packed[-4:]))):
            return False
        reached = getattr(address, "ipv4_mapped", None) or address
        if any(reached in network for network in self.networks):
            return True
        return not any(address in network for network in _NOT_PUBLIC)


def blocked(ip: str) -> Result:
    detail = f"{ip} is not a public address; to send there, list its network in allow_private"
    return Result(Cause.PERMANENT, "blocked", detail)


def _network(text: object) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(text).strip())
    except ValueError as error:
        raise ValueError(f'allow_private takes True, False or networks such as "10.0.0.0/8": {error}') from None
