"""The tenants file, as people and programs write it, under a clock that the test moves."""

import random

import pytest
from structlog.testing import capture_logs

from dreamd_server.errors import CannotStart
from dreamd_server.settings import Settings
from dreamd_server.tenants.registry import SETTLE_SECONDS, Tenants

BOTH = "acme secret-a\nbolt secret-b\n"


class Watched:
    def __init__(self, path, text=BOTH, **settings):
        self.path, self.now = path, 0.0
        self.write(text)
        self.tenants = Tenants(Settings(tenants_file=str(path), **settings), lambda: self.now, self.sleep)

    def write(self, text):
        self.path.write_bytes(text.encode() if isinstance(text, str) else text)

    def sleep(self, seconds):
        self.now += seconds

    def settle(self):
        self.tenants.reread()
        self.sleep(SETTLE_SECONDS)
        self.tenants.reread()

    def of(self, *tokens):
        return [grant and grant.tenant for grant in map(self.tenants.admit, tokens)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tenants"


@pytest.mark.parametrize(
    "text",
    [
        BOTH.rstrip(),
        "\ufeffacme secret-a\r\nbolt secret-b\r\n\r\n",
        "\ufeffacme secret-a\n\ufeffbolt secret-b\n",
        "acme secret-a\rbolt secret-b\r",
        "# teams\n\n  acme\t secret-a  # until May\n#old secret-c\nbolt\xa0secret-b \nbolt secret-b",
    ],
)
def test_the_file_may_be_saved_by_any_editor(path, text):
    assert Watched(path, text).of("secret-a", "secret-b", "secret-c", "acme", "") == ["acme", "bolt", None, None, None]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("acme secret-a\nsecret-b\n", "line 2 must be two words"),
        ("acme secret a\n", "line 1 must be two words"),
        ("acme #secret-a\n", "line 1 must be two words"),
        ("secret/a acme\n", "line 1 must start with a tenant's name"),
        ("acme secreté\n", "not printable ASCII"),
        ("acme secret-a\n\nbolt secret-a\n", "line 3 has a token that another tenant has too"),
        ("acme secret-own\n", "line 1 has a token that another tenant has too"),
        (BOTH.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_at_start_and_never_quoted(path, text, hint):
    with pytest.raises(CannotStart, match=hint) as raised:
        Watched(path, text, token="secret-own")
    assert "secret" not in str(raised.value).replace(str(path), "")


def test_a_missing_file_or_a_bad_name_is_refused_at_start(path):
    with pytest.raises(CannotStart, match="cannot read --tenants-file"):
        Tenants(Settings(tenants_file=str(path)))
    with pytest.raises(CannotStart, match="--tenant must be"):
        Tenants(Settings(tenant="two words"))


def test_the_own_tenant_is_for_its_token_or_for_all_where_none_is_set_up(path):
    assert Tenants(Settings(tenant="own")).admit("anything").tenant == "own"
    assert Watched(path, tenant="own").tenants.served() == {"acme", "bolt"}
    both = Watched(path, tenant="own", token="secret own")
    assert both.of("secret own", "secret-a", "") == ["own", "acme", None]
    both.write("")
    both.settle()
    assert (both.of("secret own", "secret-a"), both.tenants.served()) == (["own", None], {"own"})


@pytest.mark.parametrize("ending", ["\n", ""])
def test_an_added_token_works_at_its_first_call(path, ending):
    watched = Watched(path)
    watched.write(f"{BOTH}cork secret-c{ending}")
    assert watched.of("secret-c") == ["cork"]


def test_a_rotation_ends_only_what_the_old_token_had_open(path):
    watched, ended = Watched(path), []
    watched.write(BOTH + "acme secret-new\n")
    for token in ("secret-a", "secret-b", "secret-new"):
        watched.tenants.admit(token).on_withdrawal(lambda token=token: ended.append(token))
    watched.tenants.admit("secret-a").on_withdrawal(lambda: ended.append("called off"))()
    watched.write("bolt secret-b\nacme secret-new\n")
    watched.settle()
    assert (ended, watched.of("secret-a", "secret-new")) == (["secret-a"], [None, "acme"])


def test_a_file_that_is_written_byte_by_byte_fails_no_call_and_lets_no_half_token_in(path):
    watched, text = Watched(path), "cork secret-c\n" + BOTH
    grants = [watched.tenants.admit(token) for token in ("secret-a", "secret-b")]
    for length in range(len(text) + 1):
        watched.write(text[:length])
        watched.tenants.reread()
        watched.sleep(SETTLE_SECONDS / (len(text) + 1))
        assert watched.of("secret-a", "secret-b") == ["acme", "bolt"]
        assert not any(watched.tenants.known("secret-"[:cut]) for cut in range(8))
    watched.settle()
    assert watched.of("secret-c") == ["cork"] and not any(grant.is_withdrawn for grant in grants)


@pytest.mark.parametrize("text", [None, BOTH.encode("utf-16"), "<html>Bad Gateway, try later</html>\n", BOTH[:18]])
def test_a_file_that_is_gone_or_of_no_use_changes_nothing_and_is_logged_once(path, text):
    watched = Watched(path)
    path.unlink() if text is None else watched.write(text)
    with capture_logs() as logged:
        watched.settle()
        assert watched.of("secret-a", "secret-b", "other") == ["acme", "bolt", None]
    assert [line["event"] for line in logged] == ["the tenants file has a fault"]
    watched.write("acme secret-a\n")
    watched.settle()
    assert watched.of("secret-a", "secret-b") == ["acme", None]


def test_a_slip_in_one_line_neither_shuts_its_tenant_out_nor_holds_up_other_changes(path):
    watched = Watched(path)
    watched.write("acme secret-a since May\ncork secret-c\n")
    with capture_logs() as logged:
        watched.settle()
    assert watched.of("secret-a", "secret-b", "secret-c") == ["acme", None, "cork"]
    assert "line 1" in logged[0]["error"] and "secret" not in str(logged)


@pytest.mark.parametrize("text", ["", "\n", "# nobody\n"])
def test_an_emptied_file_lets_nobody_in(path, text):
    watched = Watched(path)
    watched.write(text)
    watched.settle()
    for emptied in (watched, Watched(path, text)):
        assert emptied.of("secret-a", "other", "") == [None] * 3
        assert emptied.tenants.needs_token and not emptied.tenants.served()


def test_a_token_under_two_tenants_opens_neither(path):
    watched = Watched(path)
    watched.write(BOTH + "cork secret-a\n")
    watched.settle()
    assert watched.of("secret-a", "secret-b") == [None, "bolt"]


def test_a_token_that_moves_to_another_tenant_loses_the_first_at_once(path):
    watched = Watched(path)
    first = watched.tenants.admit("secret-a")
    watched.write("cork secret-a\n")
    watched.tenants.reread()
    assert first.is_withdrawn and watched.of("secret-a") == ["cork"]


def test_a_withdrawal_takes_effect_while_the_file_keeps_changing(path):
    watched, rng = Watched(path), random.Random(1)
    for _ in range(5):
        watched.write(f"bolt secret-b\ncork {rng.random()}\n")
        watched.tenants.reread()
        watched.sleep(SETTLE_SECONDS / 4)
    assert watched.of("secret-a", "secret-b") == [None, "bolt"]


def test_a_secret_is_followed_through_kubernetes_swap_of_links(path, tmp_path):
    def publish(version, text):
        (tmp_path / version).mkdir()
        (tmp_path / version / "tenants").write_text(text)
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("..1", BOTH)
    path.symlink_to("..data/tenants")
    watched = Watched(path)
    publish("..2", BOTH.replace("secret-a", "secret-z"))
    watched.settle()
    assert watched.of("secret-a", "secret-z", "secret-b") == [None, "acme", "bolt"]
