//! Decodes JPEG and PNG files.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt8Array};
use arrow::datatypes::DataType;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::column::{Extents, Stored, may_expand};
use crate::kernels::{Isa, View, Writes, copy};
use crate::threads::{check_room, checkpoint};
use crate::{Result, bail, fault};

const MOST_PIXELS: usize = 1 << 27;

#[derive(Clone, Copy, PartialEq)]
pub enum Channels {
    Grey = 1,
    Colour = 3,
}

/// Row-major pixels of one to four bytes: grey or RGB, and perhaps alpha.
struct Image {
    height: usize,
    width: usize,
    pixels: Vec<u8>,
    /// As EXIF numbers them. 1 is upright.
    orientation: u32,
}

/// The files in a column of binaries, or of Hugging Face's `Image`.
pub fn encoded_images(array: &dyn Array) -> Option<Box<dyn Iterator<Item = Option<&[u8]>> + '_>> {
    Some(match array.data_type() {
        DataType::Binary => Box::new(array.as_binary::<i32>().iter()),
        DataType::LargeBinary => Box::new(array.as_binary::<i64>().iter()),
        DataType::BinaryView => Box::new(array.as_binary_view().iter()),
        DataType::Struct(_) => {
            let files = encoded_images(array.as_struct().column_by_name("bytes")?)?;
            Box::new(files.enumerate().map(|(row, file)| file.filter(|_| array.is_valid(row))))
        }
        _ => return None,
    })
}

/// Rows of `[height, width, channel]`.
pub fn decode_images(array: &ArrayRef, channels: Channels) -> Result<Stored> {
    let files: Vec<_> = encoded_images(array).ok_or_else(|| fault!("expected bytes"))?.collect();
    let at = |row: usize| move |error: crate::Error| error.at_row(row);
    let mut bytes = 0;
    for (row, file) in files.iter().enumerate() {
        match file {
            Some(file) => {
                bytes += read(file, false).map(|image| image.height * image.width).map_err(at(row))? * channels as usize
            }
            None if array.is_valid(row) => {
                return Err(
                    fault!("the image has a path and no bytes; save the dataset with its images embedded").at_row(row)
                );
            }
            None => {}
        }
    }
    may_expand(files.len(), bytes)?;
    check_room(bytes)?;
    let (mut cells, mut offsets, mut shapes) = (Vec::with_capacity(bytes), vec![0], Vec::new());
    for (row, file) in files.iter().enumerate() {
        checkpoint()?;
        let image = file.map(|file| read(file, true).map_err(at(row))).transpose()?;
        let [height, width] = image.map_or([0, 0], |image| image.with(channels).append_upright(channels, &mut cells));
        offsets.push(cells.len() as i64);
        shapes.extend([height, width, channels as usize].map(|size| size as i32));
    }
    let (values, extents) = (Arc::new(UInt8Array::from(cells)), Extents::new(3, offsets, shapes));
    Ok(Stored { values, len: files.len(), nulls: array.logical_nulls(), extents })
}

/// Without `decodes`, only the sizes are read.
fn read(file: &[u8], decodes: bool) -> Result<Image> {
    match file {
        [0xff, 0xd8, ..] => jpeg(file, decodes).map_err(|error| error.context("a bad JPEG")),
        [0x89, b'P', b'N', b'G', ..] => png(file, decodes).map_err(|error| error.context("a bad PNG")),
        _ => bail!("the {} bytes are neither a JPEG nor a PNG", file.len()),
    }
}

fn sized(height: usize, width: usize) -> Result<Image> {
    if !(1..=MOST_PIXELS).contains(&height.saturating_mul(width)) {
        bail!("it claims {width} x {height} pixels, and the limit is {MOST_PIXELS}");
    }
    Ok(Image { height, width, pixels: Vec::new(), orientation: 1 })
}

fn orientation(exif: &[u8]) -> u32 {
    let fields = exif::Reader::new().read_raw(exif.to_vec()).ok();
    fields
        .and_then(|fields| fields.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0))
        .unwrap_or(1)
}

fn jpeg(file: &[u8], decodes: bool) -> Result<Image> {
    // Otherwise a file that is cut short would end in grey.
    let options = DecoderOptions::default().set_strict_mode(true).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let failed = |error: zune_jpeg::errors::DecodeErrors| fault!("{}", error.to_string().trim().trim_matches('"'));
    let mut decoder = JpegDecoder::new_with_options(
        zune_jpeg::zune_core::bytestream::ZCursor::new(file),
        options.jpeg_set_out_colorspace(ColorSpace::RGB),
    );
    decoder.decode_headers().map_err(failed)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let mut image = sized(height, width)?;
    if decodes {
        (image.pixels, image.orientation) =
            (decoder.decode().map_err(failed)?, decoder.exif().map_or(1, |exif| orientation(exif)));
    }
    Ok(image)
}

fn png(file: &[u8], decodes: bool) -> Result<Image> {
    let (mut decoder, failed) = (png::Decoder::new(Cursor::new(file)), |error: png::DecodingError| fault!("{error}"));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let header = decoder.read_header_info().map_err(failed)?;
    let mut image = sized(header.height as usize, header.width as usize)?;
    if decodes {
        let mut reader = decoder.read_info().map_err(failed)?;
        image.pixels = vec![0; reader.output_buffer_size().unwrap_or(0)];
        let frame = reader.next_frame(&mut image.pixels).map_err(failed)?;
        if (frame.height as usize, frame.width as usize) != (image.height, image.width) {
            bail!("its first frame is smaller than the image");
        }
        image.orientation = reader.info().exif_metadata.as_deref().map_or(1, orientation);
    }
    Ok(image)
}

impl Image {
    /// Alpha is dropped. Grey is the luma of ITU-R 601, in Pillow's rounding.
    fn with(self, channels: Channels) -> Self {
        let own = self.pixels.len() / (self.height * self.width);
        let luma = |pixel: &[u8]| {
            let weighed = pixel.iter().zip([19595, 38470, 7471]).map(|(&value, weight)| u32::from(value) * weight);
            ((weighed.sum::<u32>() + (1 << 15)) >> 16) as u8
        };
        let each = self.pixels.chunks_exact(own);
        let pixels = match (own, channels) {
            _ if own == channels as usize => return self,
            (1 | 2, _) => each.flat_map(|pixel| std::iter::repeat_n(pixel[0], channels as usize)).collect(),
            (_, Channels::Grey) => each.map(luma).collect(),
            (_, Channels::Colour) => each.flat_map(|pixel| [pixel[0], pixel[1], pixel[2]]).collect(),
        };
        Self { pixels, ..self }
    }

    /// Gives the height and width that it then has.
    fn append_upright(self, channels: Channels, cells: &mut Vec<u8>) -> [usize; 2] {
        let mut view = View::dense(0, [self.height, self.width, channels as usize]);
        for (axis, flipped) in [[3, 4, 6, 7], [2, 3, 7, 8]].into_iter().enumerate() {
            if flipped.contains(&self.orientation) {
                view.slice(axis, view.shape()[axis] - 1, view.shape()[axis], -1);
            }
        }
        if (5..=8).contains(&self.orientation) {
            view.permute(0, &[1, 0, 2]);
        }
        let (to, len) = (View::dense(0, view.shape().iter().copied()), cells.len() + view.count());
        cells.reserve(view.count());
        copy(Isa::best(), &self.pixels, &view, &mut cells.spare_capacity_mut()[..view.count()], &to, Writes::Cached);
        // SAFETY: the copy has written as many bytes.
        unsafe { cells.set_len(len) };
        [view.shape()[0], view.shape()[1]]
    }
}
