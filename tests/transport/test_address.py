import pytest

from kernelfarm import UsageError
from kernelfarm.transport.address import Address


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("farm.example.org", Address("farm.example.org:7420", tls=True, local=False)),
        ("grpcs://farm.example.org:443/", Address("farm.example.org:443", tls=True, local=False)),
        ("grpc://127.0.0.2:9", Address("127.0.0.2:9")),
        ("grpc://[::1]:9", Address("[::1]:9")),
        ("grpc://localhost", Address("localhost:7420")),
        ("a:1, b,a:1", Address("a:1", tls=True, local=False, replicas=("b:7420",))),
        ("grpc://localhost:1,127.0.0.1:2", Address("localhost:1", replicas=("127.0.0.1:2",))),
        ("grpc://localhost:1,grpc://b:2", Address("localhost:1", local=False, replicas=("b:2",))),
    ],
)
def test_reading(url, address):
    assert Address.parse(url) == Address.parse(str(address)) == address


def test_a_login_is_good_for_some_of_its_replicas_and_for_no_stranger():
    login = Address.parse("a,b,c")
    asked = ("c,a", "b", "a,d", "grpc://a")
    assert [login.includes(Address.parse(url)) for url in asked] == [True, True, False, False]


@pytest.mark.parametrize(
    "url", ["http://a:1", "grpc://", "a:port", "a:70000", "a:1/path", "me@a:1", "a:1,", "a:1,grpc://b:2", "[::1"]
)
def test_refusing(url):
    with pytest.raises(UsageError, match="HOST:PORT"):
        Address.parse(url)
