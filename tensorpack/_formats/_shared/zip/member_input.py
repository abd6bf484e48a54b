"""A zip's member as an `Input`, for a member that is a file of another format."""

from tensorpack._formats._shared.zip.member import Member
from tensorpack._io.input import Input


class MemberInput(Input):
    """The whole member is checked before any of its bytes is handed out."""

    def __init__(self, archive_name: str, member: Member) -> None:
        self.name = archive_name
        self.size = member.size
        self._member = member

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        self._member.read_part_into(offset, buffer)
        return len(buffer)
