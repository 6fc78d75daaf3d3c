"""The errors that reach users as one message, without a traceback.

A failure has one of three owners:

- The file. It is recorded against that image, and the work goes on: `UnreadableFile`.
- The world: storage, credentials, memory. The work stops with status 1, and resumes later: any other `BovwError`.
- The call. The command ends with status 2, at once: any other `InputError`.
"""


class BovwError(Exception):
    """The work could not be done. The command line exits with status 1."""


class InputError(BovwError, ValueError):
    """A mistake in the call, the config or the input. The command line exits with status 2."""


class UnreadableFile(InputError):
    """This one file cannot be had, while its storage works. Each later run tries it again."""


class UnreadableImage(UnreadableFile):
    """These bytes will never decode, so there is no point in trying again."""


class TooFewDescriptors(InputError):
    """The images cannot support a vocabulary of the requested size."""


class StorageError(BovwError):
    """The storage itself is unusable, so no image is to blame."""


class OutOfReach(StorageError):
    """Images that were listed cannot be read where they were."""


class OutOfMemory(BovwError):
    """The machine is to blame, and not the file that was being decoded."""


class Damage(BovwError):
    """Something in the store is missing, or is not what was written."""


class BovwWarning(UserWarning):
    """An answer was given, but is not the one that was asked for in every respect."""


def lacks_extra(what: str, extra: str) -> InputError:
    return InputError(
        f"{what} needs bovwdist installed with its [{extra}] extra: in its clone, `pip install '.[{extra}]'`"
    )
