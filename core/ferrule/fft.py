"""Discrete Fourier transforms: the Array API's `fft` extension.

`n` and `s` are the lengths of the signal, to which the input is cut or padded with zeros. `norm`
says which direction is divided by the signal's size: the inverse ("backward"), the forward one
("forward"), or each by its square root ("ortho"). Results keep the precision of the input.
"""

from ferrule._array.fft import (
    fft,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfftn,
    rfft,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
