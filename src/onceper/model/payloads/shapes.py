"""What an annotation declares at each place, read once from pydantic's core schema."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from onceper.model.payloads.parts import KEY, Label, Path

Schema = Mapping[str, Any]

_BUILTINS = {cls.__name__: cls for cls in (str, int, float, bool, list, tuple, set, frozenset, dict)}
_RECORDS = {"model", "dataclass"}
_UNDECLARED = {"any", "function-plain"}
# The schemas that only wrap another one, and the key under which they hold it.
_WRAPPERS = {
    "call": "arguments_schema",
    "custom-error": "schema",
    "default": "schema",
    "definitions": "schema",
    "function-after": "schema",
    "function-before": "schema",
    "function-wrap": "schema",
    "json-or-python": "json_schema",
    "lax-or-strict": "lax_schema",
    "nullable": "schema",
}


@dataclass(eq=False)
class Shape:
    """One of the types that a place may hold. A union is a list of them."""

    json_type: type | None = None  # It is dict or list for a shape that has parts.
    classes: set[type] = field(default_factory=set)
    named: dict[str | int, list["Shape"]] = field(default_factory=dict)  # Fields, their aliases, or positions.
    others: list["Shape"] = field(default_factory=list)  # Any other part. With none, such a part is unknown.
    keys: list["Shape"] = field(default_factory=list)
    required: list[set[str]] = field(default_factory=list)  # The spellings of each field that has no default.
    literals: list[Any] | None = None
    can_drop: bool = False  # Whether it, or a shape inside it, knows only certain fields.

    def part(self, step: str | int) -> list["Shape"]:
        return self.named.get(step, self.others)

    def could_be(self, value: Any) -> bool:
        """Whether a JSON value is worth trying as this member of a union, by its required fields and its tags."""
        if not isinstance(value, dict):
            return True
        if any(spellings.isdisjoint(value) for spellings in self.required):
            return False
        return all(self._allows(name, item) for name, item in value.items())

    def _allows(self, name: str, item: object) -> bool:
        shapes = self.named.get(name)
        if item is None or not shapes:
            return True
        return any(shape.literals is None or item in shape.literals for shape in shapes)


ANYTHING = Shape()
ANYTHING.others = ANYTHING.keys = [ANYTHING]


class Declaration:
    def __init__(self, schema: Schema) -> None:
        self._definitions: dict[str, Schema] = {}
        self._made: dict[int, Shape] = {}
        self._top = self._shapes(schema)
        self._mark_those_that_can_drop()
        self.can_drop = any(shape.can_drop for shape in self._top)
        self.takes_dict_as_record = self._takes_dict_as_record(schema)

    def shapes_at(self, path: Path) -> list[Shape]:
        shapes = self._top
        if path and path[-1] is KEY:
            return [key for shape in self.shapes_at(path[:-2]) for key in shape.keys]
        for step in path:
            shapes = list(dict.fromkeys(part for shape in shapes for part in shape.part(step)))
        return shapes

    def spell(self, path: Path) -> str:
        """A path for a message. A dict's key is shown only if it is the name of a field."""
        names = {name for shape in self._made.values() for name in shape.named}
        return ".".join("*" if isinstance(step, Label) and step not in names else str(step) for step in path)

    def unknown_in(self, value: Any) -> list[tuple[Path, str]]:
        """The path of each field of a JSON value that is not declared, and its dotted name."""
        return _unknown(self._top, value)

    def _takes_dict_as_record(self, schema: Schema) -> bool:
        members = [member for member, _ in self._members(schema)]
        others = [member for member in members if member["type"] not in _RECORDS]
        if any(member["type"] in {"typed-dict", *_UNDECLARED} or "keys_schema" in member for member in others):
            return False
        return len(others) < len(members)

    def _mark_those_that_can_drop(self) -> None:
        # A type may hold itself, so this goes round until nothing changes.
        while found := [shape for shape in self._made.values() if not shape.can_drop and _drops(shape)]:
            for shape in found:
                shape.can_drop = True

    def _members(self, schema: Schema, custom: bool = False) -> Iterator[tuple[Schema, bool]]:
        """The types under a schema's wrappers and unions, and whether a custom serializer writes each."""
        kind = schema["type"]
        custom = custom or _has_custom_serializer(schema)
        self._definitions.update({one["ref"]: one for one in schema.get("definitions", ())})
        if kind in _WRAPPERS:
            inner = [schema[_WRAPPERS[kind]]]
        elif kind == "definition-ref":
            inner = [self._definitions[schema["schema_ref"]]]
        elif kind == "union":
            inner = [choice[0] if isinstance(choice, tuple) else choice for choice in schema["choices"]]
        elif kind == "tagged-union":
            inner = list(schema["choices"].values())
        elif kind == "chain":
            inner = schema["steps"][:1]
        else:
            yield schema, custom
            return
        for one in inner:
            yield from self._members(one, custom)

    def _shapes(self, schema: Schema | None) -> list[Shape]:
        if schema is None:
            return [ANYTHING]
        shapes = []
        for member, custom in self._members(schema):
            if custom or member["type"] in _UNDECLARED:  # A custom serializer may write whatever it likes.
                shapes.append(ANYTHING)
            elif member.get("root_model"):
                shapes += self._shapes(member["schema"])
            else:
                shapes.append(self._made.get(id(member)) or self._make(member))
        return list(dict.fromkeys(shapes))

    def _make(self, schema: Schema) -> Shape:
        kind = schema["type"]
        shape = self._made[id(schema)] = Shape()
        if cls := schema.get("cls", _BUILTINS.get(kind)):
            shape.classes.add(cls)
        if kind in _RECORDS or kind == "typed-dict":
            self._add_fields(shape, schema)
        elif kind == "literal":
            from pydantic_core import to_jsonable_python

            shape.classes.update(map(type, schema["expected"]))
            shape.literals = to_jsonable_python(schema["expected"], bytes_mode="base64", serialize_unknown=True)
        elif kind == "dict" or "keys_schema" in schema:
            shape.json_type = dict
            shape.keys = self._shapes(schema.get("keys_schema"))
            shape.others = self._shapes(schema.get("values_schema"))
        elif kind == "tuple":
            self._add_positions(shape, schema["items_schema"], schema.get("variadic_item_index"))
        elif kind in ("named-tuple", "arguments"):  # Older versions of pydantic make a named tuple by a call.
            fields = schema["fields" if kind == "named-tuple" else "arguments_schema"]
            self._add_positions(shape, [one["schema"] for one in fields], None)
        elif "items_schema" in schema:
            shape.json_type = list
            shape.others = self._shapes(schema["items_schema"])
        return shape

    def _add_positions(self, shape: Shape, items: list[Schema], repeated: int | None) -> None:
        shape.json_type = list
        shape.named = {index: self._shapes(item) for index, item in enumerate(items[:repeated])}
        if repeated is not None:
            shape.others = [one for item in items[repeated:] for one in self._shapes(item)]

    def _add_fields(self, shape: Shape, schema: Schema) -> None:
        body, custom = next(self._members(schema["schema"])) if schema["type"] in _RECORDS else (schema, False)
        shape.json_type = dict
        if custom or "fields" not in body:
            shape.others = [ANYTHING]
            return
        fields = body["fields"]
        if isinstance(fields, list):
            fields = {one["name"]: one for one in fields}
        for name, one in fields.items():
            spellings = {name, *_aliases(one)}
            shapes = self._shapes(one["schema"])
            shape.named[name] = shapes
            for alias in spellings - fields.keys():
                # An alias may be a path, whose first step holds more than this field.
                shape.named[alias] = shapes if isinstance(one["validation_alias"], str) else [ANYTHING]
            if one.get("required", True) and one.get("init", True) and one["schema"]["type"] != "default":
                shape.required.append(spellings)
        if "allow" in (body.get("extra_behavior"), schema.get("config", {}).get("extra_fields_behavior")):
            shape.others = self._shapes(body.get("extras_schema"))


def _has_custom_serializer(schema: Schema) -> bool:
    """pydantic's own serializers, such as that of a `Sequence`, keep to the declared shape."""
    function = schema.get("serialization", {}).get("function")
    return function is not None and not str(getattr(function, "__module__", "")).startswith("pydantic.")


def _aliases(field: Schema) -> list[str]:
    alias = field.get("validation_alias")
    if not alias:
        return []
    if isinstance(alias, str):
        return [alias]
    paths = alias if isinstance(alias[0], list) else [alias]
    return [path[0] for path in paths]


def _drops(shape: Shape) -> bool:
    if shape.json_type is dict and not shape.others:
        return True
    return any(inner.can_drop for shapes in (shape.others, *shape.named.values()) for inner in shapes)


def _unknown(shapes: list[Shape], value: Any) -> list[tuple[Path, str]]:
    if len(shapes) == 1:
        return _unknown_to(shapes[0], value)
    members = [shape for shape in shapes if shape.json_type is type(value) or shape is ANYTHING]
    likely = [shape for shape in members if shape.could_be(value)] or members
    # Like pydantic, take the member of a union that has a use for most of the fields.
    return min((_unknown_to(shape, value) for shape in likely), key=len, default=[])


def _unknown_to(shape: Shape, value: Any) -> list[tuple[Path, str]]:
    json_type = type(value)
    if not shape.can_drop or shape.json_type is not json_type:
        return []
    found: list[tuple[Path, str]] = []
    is_object = json_type is dict
    parts: Iterable[tuple[Any, Any]] = value.items() if is_object else enumerate(value)
    for step, item in parts:
        shapes = shape.named.get(step, shape.others)
        if not shapes and is_object:
            found.append(((step,), step))
        elif type(item) is dict or type(item) is list:
            # Positions and the keys of plain dicts are data, so they are no part of a name.
            prefix = f"{step}." if is_object and step in shape.named else ""
            found += [((step, *path), prefix + name) for path, name in _unknown(shapes, item)]
    return found
