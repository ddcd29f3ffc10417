/* Discrete Fourier transforms over the last `rank` axes, for each position on the axes before them.
 * Along an axis of length n, out[k] is the sum of x[j] exp(-2 pi i j k / n); an inverse transform
 * has + in place of -. Nothing is divided by n: the result is multiplied by `scale` alone.
 *
 * The CPU has no kernels for these. Without one of the device's own, they run in NumPy. */
#ifndef FERRULE_KERNELS_FFT_KERNEL_H
#define FERRULE_KERNELS_FFT_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrFftAttrs {
  uint32_t struct_size;
  int64_t rank; /* From 1 to the rank of x. */
  double scale;
  int64_t length; /* Of the last axis of the signal: for irfft that of out, otherwise that of x. */
} FrFftAttrs;
#define FR_FFT_ATTRS_SIZE FR_SIZE_THROUGH(FrFftAttrs, length)

/* (x: T) -> (out: T), of one shape, for a complex T. ifft is the inverse transform. */
FR_OP(fft, FR_FFT_ATTRS_SIZE);
FR_OP(ifft, FR_FFT_ATTRS_SIZE);

/* (x: T) -> (out: complex), for float32 or float64. As fft, but the last axis of out has only the
 * first length / 2 + 1 elements, which determine the rest. */
FR_OP(rfft, FR_FFT_ATTRS_SIZE);

/* (x: T) -> (out: real), for a complex T: the inverse transform of what rfft gives. It transforms
 * the last axis last, and then ignores the imaginary parts that symmetry requires to be 0. */
FR_OP(irfft, FR_FFT_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_FFT_KERNEL_H */
