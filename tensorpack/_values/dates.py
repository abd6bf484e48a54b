"""Python's dates, times and durations, to nodes and back."""

import re
import sys
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode
from tensorpack._values.context import Details, Restoring, expect

TYPES = (date, time, datetime, timedelta)
FIXED_OFFSET = Topic(
    "converted",
    "1 time comes back with a fixed offset in place of its time zone",
    "{count} times come back with fixed offsets in place of their time zones",
)
_OTHER_RULES = Topic(
    "converted",
    "Gave a fixed offset for 1 time zone that this machine lacks, or has other rules for",
    "Gave fixed offsets for {count} time zones that this machine lacks, or has other rules for",
)
_CLASSES: dict[str, Any] = {"date": date, "time": time, "datetime": datetime}
_ZONE_KEY = re.compile(r"[A-Za-z][\w+-]{0,40}(/[A-Za-z][\w+-]{0,40}){0,3}", re.ASCII)


def to_node(value: Any) -> TreeNode:
    if type(value) is timedelta:
        return labels.duration(value.days, value.seconds, value.microseconds)
    zone = getattr(value, "tzinfo", None)
    return labels.date_or_time(value, _key_of(zone), _own_name(zone))


def loses_zone(value: Any) -> bool:
    """Whether a value's time zone is of another library, such as pytz."""
    zone = getattr(value, "tzinfo", None)
    return zone is not None and type(zone) is not timezone and _key_of(zone) is None


def _key_of(zone: Any) -> str | None:
    zoneinfo = sys.modules.get("zoneinfo")
    is_from_database = zoneinfo is not None and isinstance(zone, zoneinfo.ZoneInfo)
    return zone.key if is_from_database else None


def _own_name(zone: Any) -> str | None:
    """The name that a fixed offset was given, if it was given one."""
    if type(zone) is not timezone:
        return None
    name = zone.tzname(None)
    return None if name == timezone(zone.utcoffset(None)).tzname(None) else name


def zone_of(key: str) -> tzinfo | None:
    """A zone of this machine's database, or None if it has no such zone."""
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(key) if _ZONE_KEY.fullmatch(key) else None
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None


def restore_date_or_time(text: str, details: Details, restoring: Restoring) -> Any:
    value = _CLASSES[details["class"]].fromisoformat(text)
    if type(value) is date:
        return value
    value = value.replace(fold=int(details.get("fold") is True))
    if "zone_name" in details:
        return value.replace(tzinfo=timezone(value.utcoffset(), details["zone_name"]))
    if "zone" not in details:
        return value
    key = expect(details["zone"], str)
    in_zone = value.replace(tzinfo=zone_of(key))
    if in_zone.tzinfo is not None and in_zone.utcoffset() == value.utcoffset():
        return in_zone
    restoring.note_once(_OTHER_RULES, f"{key!r:.80}")
    return value


def restore_duration(parts: dict[str, Any], details: Details, restoring: Restoring) -> timedelta:
    return timedelta(parts["days"], parts["seconds"], parts["microseconds"])
