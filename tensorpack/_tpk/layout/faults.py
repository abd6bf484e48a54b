"""The errors for a .tpk that cannot be read. Each of the three causes has its own next step."""

from tensorpack._base.errors import Code, TensorPackError, refusal


def damaged(code: Code, file: str, cause: str) -> TensorPackError:
    """The error for bytes that changed after they were written."""
    return refusal(code, file, cause, f"Copy the file again{or_run_doctor(file)}.")


def or_run_doctor(file: str) -> str:
    """The clause of an error's advice that the doctor itself leaves out."""
    return f", or run 'tensorpack doctor {file}'"


def invalid(code: Code, file: str, cause: str) -> TensorPackError:
    """The error for a file that passes its checksums, and yet breaks a rule of the format."""
    advice = "The program that wrote the file is at fault, so the file must be written again."
    return refusal(code, file, cause, advice)


def too_new(code: Code, file: str, cause: str) -> TensorPackError:
    """The error for something that a later version of the format added."""
    return refusal(code, file, cause, "Upgrade tensorpack to read it.")
