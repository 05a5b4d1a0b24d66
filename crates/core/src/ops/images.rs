//! Images as tensors, and tensors in another size.

use arrow::array::new_empty_array;
use arrow::datatypes::Field;

use super::operands::working;
use super::series::length;
use super::{Args, Bound};
use crate::column::Rewrite;
use crate::eval::{Channels, Resize, Step, decode_images, encoded_images};
use crate::kernels::Rounding;
use crate::types::{ColumnType, Constant, DType, Dim, TensorType, describe};
use crate::{Result, bail};

ops! {
    /// A JPEG or a PNG, from a binary value or a Hugging Face `Image`, as `uint8[height=?, width=?, channel=3]`. It is turned
    /// as its EXIF orientation says, and loses any alpha. The `mode` `'L'` gives one channel, of grey; the default is `'RGB'`.
    decode_image(bytes: Data; mode: Constant) = Scalar(decode),
    is [Creates, Decodes],
    methods [decode_image(), decode_image_as(mode)],
    example "decode_image(x) FROM (VALUES (X'89504e470d0a1a0a0000000d49484452000000020000000108020000007b40e8dd0000000d4944415478da63f8cf0004ff01070001ff3d7d8c490000000049454e44ae426082')) t(x)" => "uint8[height=1, width=2, channel=3] [[[255, 0, 0], [0, 0, 255]]]";

    /// Gives dimensions the `sizes` in a struct, such as `{height: 224, width: 224}`. The `method` is `'bilinear'`, which is
    /// antialiased as in Pillow, or `'nearest'`. Bilinear keeps `uint8`, and makes other integers floats.
    tensor_resize(x: Data, sizes: Constant; method: Constant) = Scalar(resize),
    is [Creates],
    methods [resize(sizes), resize_with(sizes, method)],
    example "tensor_resize(tensor([0, 8], ['width']), {width: 4})" => "float64[width=4] [0.0, 2.0, 6.0, 8.0]";
}

fn decode(args: &Args) -> Result<Bound> {
    let channels = match args.constant(1).as_name()?.map(str::to_ascii_uppercase).as_deref() {
        None | Some("RGB") => Channels::Colour,
        Some("L") => Channels::Grey,
        Some(_) => bail!("the mode is 'RGB' or 'L', not {}", args.constant(1)),
    };
    if encoded_images(&new_empty_array(args.field(0).data_type())).is_none() {
        bail!("expected the bytes of a file, or a struct with the field 'bytes', not {}", describe(args.field(0)));
    }
    let dims = [("height", None), ("width", None), ("channel", Some(channels as usize))];
    let column =
        ColumnType::from(TensorType::new(DType::UInt8, dims.map(|(name, size)| Dim::new(Some(name), size)).into())?);
    let storage = column.tagged();
    let decoded = Rewrite::new(Field::new("", storage.clone(), true), move |array| {
        decode_images(array, channels).map_err(|error| error.in_call("decode_image"))?.to_array(&column, &storage)
    });
    Ok(args.converted(0, decoded)?.into())
}

fn resize(args: &Args) -> Result<Bound> {
    let (x, Constant::Struct(sizes)) = (args.tensor(0)?, args.constant(1)) else {
        bail!("'sizes' is a struct such as {{height: 224, width: 224}}, not {}", args.constant(1));
    };
    let is_nearest = match args.constant(2).as_name()?.map(str::to_ascii_lowercase).as_deref() {
        None | Some("bilinear") => false,
        Some("nearest") => true,
        Some(_) => bail!("the method is 'bilinear' or 'nearest', not {}", args.constant(2)),
    };
    let axes = x.tensor.axes(&Constant::List(sizes.iter().map(|(name, _)| name.as_str().into()).collect()))?;
    let mut sizes =
        axes.into_iter().zip(sizes).map(|(axis, (_, size))| Ok((axis, length(size)?))).collect::<Result<Vec<_>>>()?;
    // Bytes are rounded after each axis, so the order shows. Pillow's starts with the width.
    sizes.sort_unstable_by_key(|&(axis, _)| std::cmp::Reverse(axis));
    let is_kept = is_nearest || x.tensor.dtype() == DType::UInt8;
    let dtype = if is_kept { x.tensor.dtype() } else { x.tensor.dtype().as_float() };
    let mut x = x.cast(if is_kept { dtype } else { working(dtype) }, Rounding::Allowed);
    for (axis, size) in sizes {
        if x.tensor.dims()[axis].labels.is_some() {
            bail!("{} has labels, so its size cannot change", x.tensor.describe_in_full(axis));
        }
        let step = Step::Resize(Resize { axis, size, is_nearest, dim: x.tensor.describe_in_full(axis) });
        let tensor = x.tensor.edit(|dims| dims[axis] = Dim::new(dims[axis].name.as_deref(), Some(size)))?;
        x = x.compute(step, tensor);
    }
    Ok(x.cast(dtype, Rounding::Overflowing).into())
}
