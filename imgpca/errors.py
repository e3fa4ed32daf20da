"""The errors that imgpca raises. Each message is one line: the cause, then the remedy."""


class ImgpcaError(ValueError):
    """The base of the errors below. Catch it for any problem that a user can fix."""


class OptionError(ImgpcaError):
    """An option is out of range, or contradicts another."""


class InputError(ImgpcaError):
    """An array or file cannot be used as given."""


class FormatError(ImgpcaError):
    """An `.ipca` or model file is damaged, is from a newer version, or is something else."""


class LossWarning(UserWarning):
    """A file was written without something that its source or its `Picture` had."""


class ResultWarning(UserWarning):
    """A result may not be what was expected: detail may be lost, or nothing was done."""
