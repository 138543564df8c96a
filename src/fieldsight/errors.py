"""The exceptions that fieldsight raises. Each message says what happened, where, and what to do."""


class FieldsightError(Exception):
    """Something that the user can mend. The command prints it and exits with status 2."""


class UnreadableImageError(FieldsightError):
    """One image cannot be turned into pixels. The message is the reason, without the file's name."""
