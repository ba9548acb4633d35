"""The handler gets an equal value of the same type, or `enqueue` refuses it."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    TypeAdapter,
    computed_field,
    create_model,
    model_serializer,
)
from typing_extensions import TypedDict

from onceper import App, InvalidInput
from onceper.model import payloads
from onceper.model.payloads import Codec, Json
from onceper.testing import wait

T = TypeVar("T")

PARIS, BERLIN = ZoneInfo("Europe/Paris"), ZoneInfo("Europe/Berlin")
MORNING = datetime(2027, 3, 27, 9, tzinfo=PARIS)  # The clocks go forward in the night after it.
REPEATED = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=PARIS)
SKIPPED = datetime(2027, 3, 28, 2, 30, tzinfo=PARIS)
PNG = b"\x89PNG\r\n\x1a\n\xff\0"
PRIVATE = "4111-private"

Prefixed = Annotated[str, AfterValidator(lambda text: f"id-{text}")]
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Colour(StrEnum):
    RED = "red"


class Size(IntEnum):
    SMALL = 1


class Mode(Enum):
    FAST = "fast"
    SLOW = 2


def portrait(value):
    """A value as nested tuples that are equal only if every type, zone and fold in it is the same."""
    if isinstance(value, BaseModel):
        return type(value), portrait(dict(value)), portrait(value.__pydantic_private__)
    if dataclasses.is_dataclass(value):
        return type(value), *(portrait(getattr(value, one.name)) for one in dataclasses.fields(value))
    if isinstance(value, dict):
        return type(value), frozenset((portrait(key), portrait(item)) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(portrait, value))
    if isinstance(value, list | tuple | deque):
        return type(value), *map(portrait, value)
    if isinstance(value, datetime | time):
        return type(value), value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    return type(value), value


# Properties. A kind is an annotation and a strategy for its values.

ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=1)), PARIS, BERLIN, ZoneInfo("UTC")])
MOMENTS = st.builds(
    lambda moment, zone: moment.replace(tzinfo=zone),
    st.sampled_from([MORNING, REPEATED, SKIPPED]) | st.datetimes(),
    ZONES,
)
TEXTS = st.text(max_size=4) | st.sampled_from(["red", "41", "base64:/w==", "2027-03-27", "null", "a.b"])
SCALAR_KINDS = [
    (int, st.integers()),
    (float, st.floats()),
    (bool, st.booleans()),
    (str, TEXTS),
    (bytes, st.binary(max_size=4)),
    (Decimal, st.decimals(-100, 100, places=2)),
    (UUID, st.uuids()),
    (date, st.dates()),
    (datetime, MOMENTS),
    (time, st.times()),
    (timedelta, st.timedeltas()),
    (Colour, st.sampled_from(Colour)),
    (Size, st.sampled_from(Size)),
    (Mode, st.sampled_from(Mode)),
    (Literal["a", 2], st.sampled_from(["a", 2])),
    (Prefixed, TEXTS),
    (Cents, st.integers(0, 9)),
]
scalar_kinds = st.sampled_from(SCALAR_KINDS)


def union_of(one, other):
    return Annotated[one[0], ""] | other[0], one[1] | other[1]


def new_class(style, fields, base=None):
    if style == "model":
        return create_model("Model", __base__=base, **{name: (kind[0], ...) for name, kind in fields.items()})
    return make_dataclass("Data", [(name, kind[0]) for name, kind in fields.items()], bases=(base,) if base else ())


def instances(cls, fields):
    def build(values):
        try:
            return cls(**values)
        except (ValueError, TypeError):
            return None

    return st.fixed_dictionaries({name: kind[1] for name, kind in fields.items()}).map(build)


def record_of(style, twist, fields):
    cls = new_class(style, fields)
    if twist == "twin":
        twin = new_class(style, fields)
        return cls | twin, instances(cls, fields) | instances(twin, fields)
    if twist == "subclass":
        more = {"more": SCALAR_KINDS[0]}
        return cls, instances(cls, fields) | instances(new_class(style, more, cls), fields | more)
    return cls, instances(cls, fields)


def typed_dict_of(fields):
    cls = TypedDict("Typed", {name: kind[0] for name, kind in fields.items()})
    return cls, st.fixed_dictionaries({name: kind[1] for name, kind in fields.items()})


def kinds_around(inner):
    fields = st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
    return st.one_of(
        st.builds(
            record_of, st.sampled_from(["model", "dataclass"]), st.sampled_from(["", "twin", "subclass"]), fields
        ),
        st.builds(record_of, st.just("model"), st.just(""), fields),
        st.builds(typed_dict_of, fields),
        st.builds(union_of, inner, inner),
        inner.map(lambda kind: union_of(kind, (None, st.none()))),
        inner.map(lambda kind: (Any, kind[1])),
        inner.map(lambda kind: (list[kind[0]], st.lists(kind[1], max_size=3))),
        inner.map(lambda kind: (Sequence[kind[0]], st.lists(kind[1], max_size=2) | st.tuples(kind[1]))),
        st.builds(lambda one, other: (tuple[one[0], other[0]], st.tuples(one[1], other[1])), inner, inner),
        scalar_kinds.map(lambda kind: (set[kind[0]], st.sets(kind[1], max_size=3))),
        st.builds(lambda k, v: (dict[k[0], v[0]], st.dictionaries(k[1], v[1], max_size=2)), scalar_kinds, inner),
        st.builds(lambda k, v: (dict, st.dictionaries(k[1], v[1], max_size=2)), scalar_kinds, inner),
    )


@st.composite
def cases(draw):
    annotation, values = draw(st.recursive(scalar_kinds, kinds_around, max_leaves=6))
    return annotation, draw(st.lists(values, min_size=1, max_size=3))


quick = settings(max_examples=200, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.mark.long
@seed(1)
@quick
@given(cases())
def test_any_payload_arrives_equal_and_of_its_type_at_every_depth_or_is_refused(case):
    annotation, values = case
    codec = Codec(annotation)
    for value in values:
        before = portrait(value)
        try:
            text = codec.encode(value)
        except InvalidInput:
            continue
        json.loads(text, parse_constant=pytest.fail)
        assert portrait(Codec(annotation).decode(text)) == before == portrait(value)


@pytest.mark.long
@seed(2)
@quick
@given(cases())
def test_what_plain_json_carries_whole_is_accepted_and_stored_as_that_json(case):
    annotation, values = case
    codec, adapter = Codec(annotation), TypeAdapter(annotation)
    for value in values:
        try:
            text = adapter.dump_json(value, round_trip=True, warnings="error").decode()
            arrived = adapter.validate_json(text)
        except (ValueError, TypeError):
            continue
        assert portrait(codec.decode(text)) == portrait(arrived)
        if portrait(arrived) == portrait(value):
            assert codec.encode(value) == text
            assert codec.unknown_fields(text) == []


# Examples


def recorder(app, annotation, **options):
    seen = []

    def handler(payload):
        seen.append(payload)

    handler.__annotations__["payload"] = annotation
    return app.job(handler, name="work", **options), seen


def deliver(annotation, payload):
    """What the handler gets."""
    app = App(":memory:")
    job, seen = recorder(app, annotation)
    job.enqueue(payload)
    wait(app)
    [arrived] = seen
    return arrived


def assert_arrives_whole(annotation, payload):
    assert portrait(deliver(annotation, payload)) == portrait(payload)
    codec = Codec(annotation)
    assert codec.unknown_fields(codec.encode(payload)) == []


def refusal(annotation, payload):
    app = App(":memory:")
    job, _ = recorder(app, annotation)
    with pytest.raises(InvalidInput) as refused:
        job.enqueue(payload)
    assert not app.jobs.counts()
    assert PRIVATE not in str(refused.value)
    return str(refused.value)


def model(config=None, **fields):
    return create_model("Model", __config__=config, **fields)


class Charge(BaseModel):
    card: str


class Refund(BaseModel):
    card: str


class LateCharge(Charge):
    fee: int = 5


class TaggedCharge(BaseModel):
    kind: Literal["charge"] = "charge"
    card: str


class TaggedRefund(BaseModel):
    kind: Literal["refund"] = "refund"
    card: str
    reason: str = ""


@dataclass(frozen=True)
class Parcel:
    code: str


@dataclass(frozen=True)
class Letter(Parcel):
    pass


class Point(NamedTuple):
    x: int


class Length(NamedTuple):
    x: int


class Box(BaseModel, Generic[T]):
    item: T


@dataclass(frozen=True, slots=True)
class Crate(Generic[T]):
    item: T


class Sleeve(TypedDict, Generic[T]):
    item: T


@pytest.mark.parametrize(
    ("annotation", "payload", "advice"),
    [
        (Charge | Refund, Refund(card=PRIVATE), "type Refund and would arrive as Charge: .* discriminator field"),
        (Charge, LateCharge(card=PRIVATE), "would arrive as Charge: declare LateCharge itself"),
        (list[Parcel], [Letter(PRIVATE)], "payload's 0 is of type Letter"),
        (Point | Length, Length(1), "would arrive as Point"),
        (dict, {41: PRIVATE}, r"keys of type int.*dict\[int, \.\.\.\]"),
        (dict, {PRIVATE: Decimal(1)}, r"payload's \* is of type Decimal and would arrive as str: declare its type"),
        (dict, {Colour.RED: 1}, "a key of payload is of type Colour"),
        (Any, (1, 2), "type tuple and would arrive as list"),
        (Any, [MORNING], "type datetime and would arrive as str"),
        (Any, Colour.RED, "type Colour and would arrive as str"),
        (Any, Charge(card=PRIVATE), "type Charge and would arrive as dict"),
        (Box[Any], Box[Any](item={1}), "payload's item is of type set"),
        (set[Any], {Decimal(1)}, r"set\[Decimal\]"),
        (str | date, date(2027, 1, 1), "looks the same in JSON"),
        (str | Colour, Colour.RED, "looks the same in JSON"),
        (Decimal | Size, Size.SMALL, "type Size and would arrive as Decimal"),
        (Charge | dict, {"card": PRIVATE}, "type dict and would arrive as Charge"),
        (Sleeve[int], {"item": 1, PRIVATE: 2}, "other keys|wrong type"),
        (float, 2**53 + 1, "type int and would arrive as float"),
        (list[int], (1, 2), "expected list"),
    ],
)
def test_what_would_arrive_changed_is_refused_with_advice(annotation, payload, advice):
    assert re.search(advice, refusal(annotation, payload))


@pytest.mark.parametrize(
    ("annotation", "payload"),
    [
        (TaggedCharge | TaggedRefund, TaggedRefund(card="x")),
        (Charge | LateCharge, LateCharge(card="x")),
        (dict[int, int], {41: 3}),
        (dict[str, Decimal], {"a": Decimal("1.10")}),
        (Sequence[Sequence[int]], ([1], (2,))),
        (Point, Point(1)),
        (deque[Parcel], deque([Parcel("a")])),
        (defaultdict[str, int], defaultdict(int, a=1)),
        (tuple[Path, IPv4Address, pydantic.HttpUrl], (Path("a"), IPv4Address(1), pydantic.HttpUrl("http://a.example"))),
        (pydantic.JsonValue, {"a": [1, None]}),
        (list[str], ["onceper:1", "Infinity", "*" * 10]),
        (Any, ["onceper:1", {"zones": {"": ["Europe/Paris", 0]}}, "2027-03-27T09:00:00+01:00"]),
    ],
)
def test_what_is_declared_arrives_whole(annotation, payload):
    assert_arrives_whole(annotation, payload)


@pytest.mark.parametrize(
    ("annotation", "payload", "expected"),
    [
        (float, 1, 1.0),
        (int, True, 1),
        (int, Size.SMALL, 1),
        (str | None, Colour.RED, "red"),
        (dict[str, int], {Colour.RED: 1}, {"red": 1}),
        (dict[str, int], Counter("a"), {"a": 1}),
        (dict, OrderedDict(a=1), {"a": 1}),
        (tuple[int], Point(1), (1,)),
        (Crate[str], Crate(Colour.RED), Crate("red")),
        (Box[int], Box(item=1), Box[int](item=1)),
    ],
)
def test_an_equal_value_arrives_in_the_type_that_the_handler_asked_for(annotation, payload, expected):
    assert portrait(deliver(annotation, payload)) == portrait(expected)


def test_a_default_that_pydantic_never_validated_is_no_reason_to_refuse():
    cls = model({"use_enum_values": True}, total=(float, 0), colour=(Colour, Colour.RED), tags=(Sequence[str], ()))
    assert deliver(cls, cls()) == cls()


def test_a_class_without_equality_is_compared_by_its_state():
    class Code:
        def __init__(self, text, note=""):
            self.text, self.note = text, note

    annotation = Annotated[Code, PlainValidator(Code), PlainSerializer(lambda code: code.text)]
    assert deliver(annotation, Code("a")).text == "a"
    assert "another value" in refusal(annotation, Code("a", PRIVATE))


# Each way to hold a value: from its annotation to the holder's, and from a value to the holder.
HOLDERS = {
    "bare": (lambda kind: kind, lambda cls, value: value),
    "optional": (lambda kind: kind | None, lambda cls, value: value),
    "dataclass": (lambda kind: Crate[kind], lambda cls, value: Crate(value)),
    "model": (lambda kind: Box[kind], lambda cls, value: cls(item=value)),
    "root_model": (lambda kind: RootModel[kind], lambda cls, value: cls(value)),
    "typed_dict": (lambda kind: Sleeve[kind], lambda cls, value: {"item": value}),
    "list": (lambda kind: list[kind], lambda cls, value: [value]),
    "tuple": (lambda kind: tuple[int, kind], lambda cls, value: (1, value)),
    "dict_value": (lambda kind: dict[int, kind], lambda cls, value: {7: value}),
    "dict_key": (lambda kind: dict[kind, int], lambda cls, value: {value: 7}),
    "set": (lambda kind: frozenset[Crate[kind]], lambda cls, value: frozenset([Crate(value)])),
    "deep": (lambda kind: Box[list[Crate[Sleeve[kind]]]], lambda cls, value: cls(item=[Crate({"item": value})])),
    "strict": (
        lambda kind: model({"strict": True, "frozen": True}, item=(kind, ...), days=(tuple[date], ...)),
        lambda cls, value: cls(item=value, days=(date(2027, 1, 1),)),
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("value", [MORNING, REPEATED, PNG], ids=["zone", "fold", "bytes"])
def test_zones_and_bytes_arrive_at_any_depth(holder, value):
    declare, hold = HOLDERS[holder]
    annotation = declare(type(value))
    assert_arrives_whole(annotation, hold(annotation, value))


def test_a_day_after_nine_in_paris_is_nine_in_paris(app):
    job, seen = recorder(app, Crate[datetime])
    job.enqueue(Crate(MORNING))
    job.enqueue_many([Crate(MORNING)])
    wait(app)
    assert [(crate.item + timedelta(days=1)).isoformat() for crate in seen] == ["2027-03-28T09:00:00+02:00"] * 2


def test_each_time_keeps_its_own_zone():
    fixed = MORNING.astimezone(timezone(timedelta(hours=1)))
    local_mean_time = MORNING.replace(year=1900)
    naive = REPEATED.replace(tzinfo=None)
    assert_arrives_whole(list[datetime], [MORNING, MORNING.astimezone(BERLIN), fixed, SKIPPED, local_mean_time, naive])
    assert_arrives_whole(time, time(9, tzinfo=PARIS))


def test_a_time_that_is_written_as_a_timestamp_keeps_its_zone():
    assert_arrives_whole(Annotated[datetime, PlainSerializer(lambda moment: moment.timestamp())], MORNING)


def test_a_zone_without_a_name_is_refused():
    class Seasonal(tzinfo):
        def utcoffset(self, moment):
            return moment and timedelta(hours=2 if 3 < moment.month < 11 else 1)

    assert "ZoneInfo" in refusal(datetime, MORNING.replace(tzinfo=Seasonal()))


def test_a_zone_that_the_worker_does_not_know_is_named_as_the_cause():
    codec = Codec(datetime)
    with pytest.raises(InvalidInput, match="tzdata"):
        codec.decode(codec.encode(MORNING).replace("Paris", "Atlantis"))


def test_validators_see_the_real_bytes():
    def is_png(data):
        assert data.startswith(b"\x89PNG")
        return data

    cls = model(data=(Annotated[bytes, Field(max_length=len(PNG)), AfterValidator(is_png)], ...))
    assert_arrives_whole(cls, cls(data=PNG))


def test_bytes_and_text_are_never_taken_for_each_other():
    assert_arrives_whole(list[str | bytes], ["base64:/w==", "base64-1:", PNG, b"base64:", b"", ""])
    assert_arrives_whole(dict, {"a": b"text", b"b": "text"})


def test_the_limits_hold_with_notes():
    holds_itself = [PNG]
    holds_itself.append(holds_itself)
    assert "holds itself" in refusal(Any, holds_itself)
    assert "limit is 1 MiB" in refusal(bytes, b"\xff" * 800_000)
    assert "limit is 1 MiB" in refusal(list[datetime], [MORNING] * 25_000)


def test_an_infinity_is_refused_even_where_the_model_would_write_it():
    cls = model({"ser_json_inf_nan": "constants"}, total=(float, ...))
    assert "infinity" in refusal(cls, cls(total=math.inf))


class Signup(BaseModel, frozen=True):
    name: Prefixed
    price: Cents = 0
    password: Annotated[str, AfterValidator(lambda text: hashlib.sha256(text.encode()).hexdigest())] = ""
    tags: Annotated[list[str], AfterValidator(lambda tags: [*tags, "new"])] = []
    due: Annotated[datetime, AfterValidator(lambda moment: moment + timedelta(days=1))] | None = None
    token: UUID = Field(default_factory=uuid4)
    note: str = Field("", alias="Note")

    @computed_field
    @property
    def greeting(self) -> str:
        return f"Hello {self.name}"

    @cached_property
    def initial(self):
        return self.name[0]


@dataclass
class Invoice:
    cents: int
    number: int = field(init=False, default_factory=itertools.count().__next__)

    def __post_init__(self):
        self.cents *= 100


def test_no_validator_changes_a_payload_a_second_time():
    signup = Signup(name="ann", price=3, password="x", tags=["a"], due=MORNING, Note="n")
    assert_arrives_whole(Signup, signup)
    assert_arrives_whole(dict[int, list[Signup]], {1: [signup]})
    assert_arrives_whole(RootModel[list[Cents]], RootModel[list[Cents]]([1, 2]))
    assert_arrives_whole(Invoice, Invoice(3))


def test_a_cached_property_is_no_part_of_a_payload():
    signup = Signup(name="ann")
    assert signup.initial
    assert deliver(Signup, signup) == signup


@pytest.mark.parametrize("spell", [dict, lambda value: Json(json.dumps(value))], ids=["dict", "text"])
def test_a_dict_or_text_given_for_a_model_is_validated_once(spell):
    arrived = deliver(Signup | None, spell({"name": "ann", "price": 3, "Note": "n"}))
    assert (type(arrived), arrived.name, arrived.price, arrived.note) == (Signup, "id-ann", 300, "n")
    assert deliver(Invoice, spell({"cents": 3})).cents == 300
    assert deliver(Crate[Cents], spell({"item": 3})) == Crate(300)
    assert "price: Input should be a valid integer" in refusal(Signup, spell({"name": "ann", "price": PRIVATE}))


def test_text_that_looks_like_notes_is_only_a_list():
    text = Codec(datetime).encode(MORNING)
    assert deliver(Any, Json(text)) == json.loads(text)


def test_a_validator_that_has_not_run_yet_is_not_skipped():
    assert "keep a validator that changes it in a pydantic model" in refusal(Prefixed, PRIVATE)
    assert "payload's item would arrive with another value" in refusal(Crate[Prefixed], Crate(PRIVATE))


class Account(BaseModel):
    password: str = Field("", exclude=True)
    card: Annotated[str, PlainSerializer(lambda card: card[:4])] = ""
    _session: str = PrivateAttr("")


def test_what_a_model_keeps_out_of_its_json_is_not_stored_behind_its_back():
    account = Account()
    assert_arrives_whole(Account, account)
    account._session = PRIVATE
    assert "_session would arrive with another value" in refusal(Account, account)
    assert "password would arrive with another value" in refusal(Account, Account(password=PRIVATE))
    assert "card would arrive with another value" in refusal(Account, Account(card=PRIVATE))


def test_a_model_that_cannot_read_its_own_json_is_refused():
    cls = model(cents=(Annotated[int, pydantic.BeforeValidator(lambda text: text.replace(".", ""))], ...))
    assert "raises AttributeError" in refusal(cls, cls(cents="1.50"))
    cls = model(cents=(Annotated[int, Field(le=100), AfterValidator(lambda euros: euros * 100)], ...))
    assert "validated again when read" in refusal(cls, cls(cents=5))


def test_the_stored_form_never_changes():
    payload = (MORNING, PNG[:1], Box[Cents](item=3), (1,))
    codec = Codec(tuple[datetime, bytes, Box[Cents], Sequence[int]])
    stored = (
        '["onceper:1", {"zones":{"0":["Europe/Paris",0]},"bytes_prefix":"base64:",'
        '"tuples":["3"],"as_written":["2.item"]}, ["2027-03-27T09:00:00+01:00","base64:iQ==",{"item":300},[1]]]'
    )
    assert codec.encode(payload) == stored
    assert portrait(codec.decode(stored)) == portrait(payload)
    assert payloads.plain(stored) == ["2027-03-27T09:00:00+01:00", "base64:iQ==", {"item": 300}, [1]]


def test_a_payload_without_notes_is_read_as_it_always_was():
    assert Codec(Box[Cents]).decode('{"item":300}').item == 30_000
    assert Codec(bytes).decode('"base64:iQ=="') == b"base64:iQ=="
    assert Codec(datetime).decode('"2027-03-27T09:00:00+01:00"').tzinfo.utcoffset(None) == timedelta(hours=1)
    assert payloads.plain('["onceper:1",{},2]') == ["onceper:1", {}, 2]


def test_an_upgrade_step_sees_plain_json_and_what_it_moves_stays_whole(make_app):
    before = model(at=(datetime, ...), data=(bytes, ...), price=(Cents, ...), tip=(Cents, ...))
    after = model(times=(list[datetime], ...), file=(bytes, ...), cost=(Cents, ...), tip=(Cents, ...))
    given = []

    def step(old):
        given.append(dict(old))
        return {"times": [old.pop("at")], "file": old["data"], "cost": old["price"], "tip": old["tip"]}

    old, _ = recorder(make_app(), before)
    old.enqueue(before(at=MORNING, data=b"\xff", price=3, tip=1))
    app = make_app()
    _, seen = recorder(app, after, version=2, upgrade={1: step})
    wait(app)
    assert given == [{"at": "2027-03-27T09:00:00+01:00", "data": "base64:/w==", "price": 300, "tip": 100}]
    assert portrait(seen) == portrait([after(times=[MORNING], file=b"\xff", cost=3, tip=1)])


def test_an_event_is_whatever_json_its_data_makes():
    app = App(":memory:")
    with app.events.subscribe() as events:
        app.events.publish("news", {41: MORNING, "charge": Charge(card="x")})
        assert next(iter(events)).data == {"41": "2027-03-27T09:00:00+01:00", "charge": {"card": "x"}}


class Tree(BaseModel):
    children: list["Tree"] = []


class Stamped(BaseModel):
    id: int

    @model_serializer(mode="wrap")
    def stamp(self, write):
        return write(self) | {"stamp": 1}


Aliased = model(
    a=(int, Field(0, alias="A")),
    b=(int, Field(0, validation_alias=AliasChoices("B", AliasPath("inner", "b")))),
)
Closed = model({"extra": "forbid"}, card=(str, ...))
ClosedData = pydantic.dataclasses.dataclass(make_dataclass("ClosedData", [("code", str)]), config={"extra": "forbid"})


@pytest.mark.parametrize(
    ("annotation", "stored", "names"),
    [
        (int, 1, []),
        (dict[str, Any], {"a": {"b": 1}}, []),
        (Charge, {"card": "x"}, []),
        (Charge | None, {"card": "x", "tip": 1, "note": None}, ["note", "tip"]),
        (Parcel, {"code": "x", "tip": 1}, ["tip"]),
        (Sleeve[int], {"item": 1, "tip": 1}, ["tip"]),
        (Closed, {"card": "x", "tip": 1}, ["tip"]),
        (Box[list[ClosedData]], {"item": [{"code": "x", "tip": 1}] * 2}, ["item.tip"]),
        (Box[dict[str, Sleeve[Parcel]]], {"item": {PRIVATE: {"item": {"code": "x", "tip": 1}}}}, ["item.item.tip"]),
        (tuple[int, Sequence[Charge]], [1, [{"card": "x", "tip": 1}]], ["tip"]),
        (NamedTuple("Pair", [("charge", Charge)]), [{"card": "x", "tip": 1}], ["tip"]),
        (RootModel[list[Charge]], [{"card": "x", "tip": 1}], ["tip"]),
        (Tree, {"children": [{"children": [{"tip": 1}]}]}, ["children.children.tip"]),
        (Charge | LateCharge, {"card": "x", "fee": 1}, []),
        (Charge | list[Any], {"card": "x", "fee": 1}, ["fee"]),
        (TaggedCharge | TaggedRefund, {"kind": "charge", "card": "x", "reason": ""}, ["reason"]),
        (
            Annotated[TaggedCharge | TaggedRefund, Field(discriminator="kind")],
            {"kind": "charge", "card": "x", "reason": ""},
            ["reason"],
        ),
        (model({"extra": "allow"}, card=(str, ...)), {"card": "x", "tip": 1}, []),
        (model({"defer_build": True}, card=(str, ...)), {"card": "x", "tip": 1}, ["tip"]),
        (Aliased, {"A": 1, "inner": {"b": 2}}, []),
        (Stamped, {"id": 1, "stamp": 1}, []),
    ],
)
def test_fields_that_this_code_does_not_know_are_named(annotation, stored, names):
    codec, text = Codec(annotation), json.dumps(stored)
    assert codec.unknown_fields(text) == names
    assert codec.read(text)[1] == names


@pytest.mark.parametrize("extra", ["ignore", "forbid"])
def test_older_code_reads_a_newer_payload_without_the_fields_that_it_names(extra):
    older = model({"extra": extra}, at=(datetime, ...))
    newer = model(at=(datetime, ...), until=(datetime, MORNING))
    app = App(":memory:")
    job, _ = recorder(app, newer)
    key = job.enqueue(newer(at=MORNING)).key
    value, names = Codec(older).read(app.registry.runtime.store.jobs.get([key])[key].payload)
    assert (portrait(value), names) == (portrait(older(at=MORNING)), ["until"])


@pytest.mark.parametrize("text", ['{"tip":1}', "{"])
def test_reading_a_payload_that_is_invalid_anyway_says_why(text):
    with pytest.raises(InvalidInput, match="not a valid Charge"):
        Codec(Charge).read(text)
