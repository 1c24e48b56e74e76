"""CiC's sparse convolution along the channel axis."""

import functools
from typing import Any

import keras
from keras import ops

from wsms_keras import runtime
from wsms_keras.errors import InputError, check_count

# oneDNN has a vectorised kernel gradient only for depthwise kernels up to this wide.
FAST_KERNEL_WIDTH = 3


@keras.saving.register_keras_serializable("wsms_keras")
class ChannelConv(keras.layers.Layer):
    """Slide a window of L channels along the channel axis, and an n×n one over the image.

        y[h, w, c] = Σ over i, j, l of  kernel[i, j, l, c] · x[h+i−n//2, w+j−n//2, c+l]

    The image is zero-padded to keep its size. The channel axis is not, so C channels in give
    C−L+1 out. Images are channels-last.

    Args:
        kernel_length: L.
        kernel_size: n. It is 1 in CiC-1D and 5 in CiC-3D.
        shared: Whether all output channels use one kernel, of shape (n, n, L, 1).
        kernel_initializer: By default He's, for the true fan-in of n·n·L.
        kernel_regularizer: As in `Conv2D`.

    Example:
        >>> wk.layers.ChannelConv(kernel_length=3)(keras.Input((4, 4, 8))).shape
        (None, 4, 4, 6)
    """

    def __init__(
        self,
        kernel_length: int = 3,
        kernel_size: int = 1,
        shared: bool = False,
        kernel_initializer: Any = "he_normal",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_count("kernel_length", kernel_length)
        check_count("kernel_size", kernel_size)
        self.kernel_length = int(kernel_length)
        self.kernel_size = int(kernel_size)
        self.shared = shared
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        outputs = self.compute_output_shape(input_shape)[-1]
        size = self.kernel_size
        self.kernel = self.add_weight(
            name="kernel",
            shape=(size, size, self.kernel_length, 1 if self.shared else outputs),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
        )
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: input_shape[-1]})

    def whole_kernel(self, outputs: int) -> Any:
        """The kernel at an odd size, and with a column for each output even if it is shared."""
        size = self.kernel_size
        kernel = ops.broadcast_to(self.kernel, (size, size, self.kernel_length, outputs))
        # For an even size, a last row and column of zeros put the centre at n//2.
        return kernel if size % 2 else ops.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0)])

    def call(self, inputs: Any) -> Any:
        length = self.kernel_length
        outputs = inputs.shape[-1] - length + 1
        kernel = self.whole_kernel(outputs)
        depthwise = _depthwise_with_fast_gradient if runtime.on_tensorflow_cpu() else _depthwise

        # Each offset in the window is one depthwise convolution. It runs over all C channels
        # and is cut afterwards, since C tends to fill the vector registers and C−L+1 does not.
        terms = []
        for offset in range(length):
            taps = ops.pad(kernel[:, :, offset], [(0, 0), (0, 0), (offset, length - 1 - offset)])
            term = depthwise(inputs, taps[..., None])
            # Indexing would do, but its gradient is ten times slower in TensorFlow.
            terms.append(ops.slice(term, (0, 0, 0, offset), (-1, -1, -1, outputs)))
        return sum(terms[1:], terms[0])

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        channels = input_shape[-1]
        if self.kernel_length > channels:
            raise InputError(
                f"kernel_length={self.kernel_length} is longer than the {channels} channels that "
                f"reach {self.name}. Use kernel_length <= {channels}, or more channels."
            )
        return (*input_shape[:-1], channels - self.kernel_length + 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "kernel_length": self.kernel_length,
            "kernel_size": self.kernel_size,
            "shared": self.shared,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
        }


def _depthwise(x: Any, kernel: Any) -> Any:
    return ops.depthwise_conv(x, kernel, padding="same", data_format="channels_last")


def _depthwise_with_fast_gradient(x: Any, kernel: Any) -> Any:
    """`_depthwise` for an odd kernel, avoiding TensorFlow's slow backward kernels."""
    return _traced(tuple(x.shape), tuple(kernel.shape), x.dtype)(x, kernel)


@functools.cache
def _traced(shape: tuple[int | None, ...], kernel_shape: tuple[int, ...], dtype: Any) -> Any:
    """TensorFlow never frees a graph that has a custom gradient, so that gets a small one."""
    import tensorflow as tf

    size, _, channels, _ = kernel_shape

    @tf.custom_gradient
    def convolve(x: Any, kernel: Any) -> Any:
        def gradient(dy: Any) -> tuple[Any, Any]:
            padded = tf.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
            strips = []
            for left in range(0, size, FAST_KERNEL_WIDTH):
                width = min(FAST_KERNEL_WIDTH, size - left)
                columns = padded[:, :, left : (left + width - size) or None]
                strips.append(
                    tf.nn.depthwise_conv2d_backprop_filter(
                        columns, (size, width, channels, 1), dy, (1, 1, 1, 1), "VALID"
                    )
                )
            return _depthwise(dy, tf.reverse(kernel, (0, 1))), tf.concat(strips, axis=1)

        return _depthwise(x, kernel), gradient

    specs = tf.TensorSpec(shape, dtype), tf.TensorSpec(kernel_shape, dtype)
    return tf.function(convolve, autograph=False).get_concrete_function(*specs)
