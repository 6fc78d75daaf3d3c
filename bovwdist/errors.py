"""The errors that reach users as one message, without a traceback."""


class BovwError(Exception):
    """The work could not be done. The command line exits with status 1."""


class InputError(BovwError, ValueError):
    """A mistake in the call, the config or the input. The command line exits with status 2."""


class UnreadableImage(InputError):
    """These bytes will never decode, so there is no point in trying again."""


class TooFewDescriptors(InputError):
    """The images cannot support a vocabulary of the requested size."""


def lacks_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs bovwdist installed with its [{extra}] extra")
