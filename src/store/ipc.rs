//! Arrow IPC files and streams, read in place.
//!
//! Arrow's own stream reader can only go from start to end. Indexing the messages first lets threads share a shard.

use std::collections::HashMap;
use std::sync::Arc;
use std::vec::IntoIter;

use arrow::array::{ArrayRef, layout};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{self, Message, root_as_footer, root_as_message};
use bytes::Bytes;
use tensql_core::{Error, Result, bail, fault};

use super::shard::{Batches, Reader, Unit};

pub(super) const FILE_MAGIC: &[u8] = b"ARROW1";
pub(super) const STREAM_MAGIC: &[u8] = &[0xff; 4];

/// A message's header and body.
struct Frame {
    header: Buffer,
    body: Buffer,
}

impl Frame {
    fn message(&self) -> Result<Message<'_>> {
        root_as_message(&self.header).map_err(|_| damaged())
    }
}

pub(super) struct Ipc {
    schema: SchemaRef,
    /// Each record batch, and the dictionaries as they stood before it.
    batches: Vec<(Frame, Arc<HashMap<i64, ArrayRef>>)>,
    units: Vec<Unit>,
}

fn damaged() -> Error {
    fault!("the file is damaged or cut short")
}

fn part(buffer: &Buffer, start: i64, len: i64) -> Result<Buffer> {
    match (usize::try_from(start), usize::try_from(len)) {
        (Ok(start), Ok(len)) if start.checked_add(len).is_some_and(|end| end <= buffer.len()) => {
            Ok(buffer.slice_with_length(start, len))
        }
        _ => Err(damaged()),
    }
}

fn integer<const N: usize>(buffer: &Buffer, start: i64) -> Result<[u8; N]> {
    part(buffer, start, N as i64)?.as_slice().try_into().map_err(|_| damaged())
}

/// The message at `start` and where the next one starts, or `None` at the end of a stream.
fn frame_at(file: &Buffer, mut start: i64) -> Result<Option<(Frame, i64)>> {
    if start == file.len() as i64 {
        return Ok(None);
    }
    if integer::<4>(file, start)? == STREAM_MAGIC {
        start += 4;
    }
    let header_len = i64::from(i32::from_le_bytes(integer(file, start)?));
    if header_len == 0 {
        return Ok(None);
    }
    let header = part(file, start + 4, header_len)?;
    let body_len = root_as_message(&header).map_err(|_| damaged())?.bodyLength();
    let body = part(file, start + 4 + header_len, body_len)?;
    Ok(Some((Frame { header, body }, start + 4 + header_len + body_len)))
}

fn schema_of(schema: Option<ipc::Schema>) -> Result<SchemaRef> {
    let schema = schema.ok_or_else(damaged)?;
    if !schema.endianness().equals_to_target_endianness() {
        bail!("the file has another byte order than this machine");
    }
    Ok(Arc::new(fb_to_schema(schema)))
}

fn stream_frames(file: &Buffer) -> Result<(SchemaRef, Vec<Frame>)> {
    let (first, mut next) = frame_at(file, 0)?.ok_or_else(damaged)?;
    let mut frames = Vec::new();
    while let Some((frame, after)) = frame_at(file, next)? {
        frames.push(frame);
        next = after;
    }
    Ok((schema_of(first.message()?.header_as_schema())?, frames))
}

fn file_frames(file: &Buffer) -> Result<(SchemaRef, Vec<Frame>)> {
    let footer_end = file.len() as i64 - 4 - FILE_MAGIC.len() as i64;
    let footer_len = i64::from(i32::from_le_bytes(
        integer(file, footer_end).ok().filter(|_| file.ends_with(FILE_MAGIC)).ok_or_else(damaged)?,
    ));
    let footer = part(file, footer_end - footer_len, footer_len)?;
    let footer = root_as_footer(&footer).map_err(|_| damaged())?;
    let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
    let frames = blocks.map(|block| Ok(frame_at(file, block.offset())?.ok_or_else(damaged)?.0));
    Ok((schema_of(footer.schema())?, frames.collect::<Result<_>>()?))
}

impl Ipc {
    pub fn open(bytes: Bytes) -> Result<Self> {
        let file = Buffer::from(bytes);
        let (schema, frames) = if file.starts_with(FILE_MAGIC) { file_frames(&file) } else { stream_frames(&file) }?;
        let (mut batches, mut units, mut dictionaries) = (Vec::new(), Vec::new(), Arc::new(HashMap::new()));
        for frame in frames {
            let message = frame.message()?;
            if let Some(dictionary) = message.header_as_dictionary_batch() {
                read_dictionary(
                    &frame.body,
                    dictionary,
                    &schema,
                    Arc::make_mut(&mut dictionaries),
                    &message.version(),
                )?;
                continue;
            }
            units.push(measure(&schema, message.header_as_record_batch().ok_or_else(damaged)?, &frame.body)?);
            batches.push((frame, dictionaries.clone()));
        }
        Ok(Self { schema, batches, units })
    }
}

/// Adds up each column's buffers, and checks what Arrow's decoder would panic on or a scan would trust.
fn measure(schema: &SchemaRef, batch: ipc::RecordBatch, body: &Buffer) -> Result<Unit> {
    let compressed = batch.compression().is_some();
    let sizes = batch.buffers().into_iter().flatten().map(|buffer| {
        let data = part(body, buffer.offset(), buffer.length())?;
        if !compressed || data.is_empty() {
            return Ok(data.len());
        }
        // A compressed buffer starts with its full size, or -1 if it was left as it is.
        Ok(usize::try_from(i64::from_le_bytes(integer(&data, 0)?)).unwrap_or(data.len() - 8))
    });
    let mut contents = Contents {
        sizes: sizes.collect::<Result<Vec<_>>>()?.into_iter(),
        nodes: batch.nodes().into_iter().flatten().copied().collect::<Vec<_>>().into_iter(),
        variadic: batch.variadicBufferCounts().into_iter().flatten().collect::<Vec<_>>().into_iter(),
    };
    let column = |field: &FieldRef| match contents.nodes.as_slice().first() {
        Some(node) if node.length() == batch.length() => contents.bytes(field.data_type()),
        _ => Err(damaged()),
    };
    let bytes = schema.fields().iter().map(column).collect::<Result<_>>()?;
    Ok(Unit { rows: batch.length().try_into().map_err(|_| damaged())?, bytes, in_place: !compressed })
}

/// What is left of a record batch's header, which lists its arrays depth first.
struct Contents {
    sizes: IntoIter<usize>,
    nodes: IntoIter<ipc::FieldNode>,
    variadic: IntoIter<i64>,
}

impl Contents {
    /// The bytes of the next array and its children.
    fn bytes(&mut self, data_type: &DataType) -> Result<usize> {
        let (own, node) = (layout(data_type), self.nodes.next().ok_or_else(damaged)?);
        if own.can_contain_null_mask {
            let mask = self.sizes.next().ok_or_else(damaged)?;
            if node.null_count() != 0 && (mask as u64) < (node.length() as u64).div_ceil(8) {
                return Err(damaged());
            }
        }
        let extra = if own.variadic { self.variadic.next().ok_or_else(damaged)? as usize } else { 0 };
        let bytes = self.sizes.by_ref().take(own.buffers.len().saturating_add(extra)).fold(0, usize::saturating_add);
        let inner: Vec<_> = match data_type {
            DataType::ListView(item) | DataType::LargeListView(item) => vec![item],
            DataType::RunEndEncoded(ends, values) => vec![ends, values],
            DataType::Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
            other => tensql_core::types::children(other).iter().collect(),
        };
        inner.into_iter().try_fold(bytes, |bytes, field| Ok(bytes.saturating_add(self.bytes(field.data_type())?)))
    }
}

impl Reader for Ipc {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn read(&self, unit: usize, columns: &[usize], _: usize) -> Result<Batches> {
        let (frame, dictionaries) = &self.batches[unit];
        let message = frame.message()?;
        let header = message.header_as_record_batch().ok_or_else(damaged)?;
        let batch = read_record_batch(
            &frame.body,
            header,
            self.schema.clone(),
            dictionaries,
            Some(columns),
            &message.version(),
        )?;
        Ok(Box::new(std::iter::once(Ok(batch))))
    }
}
