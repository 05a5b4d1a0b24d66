//! Arrow IPC files and streams.
//!
//! Arrow's own stream reader can only go from start to end. Indexing the messages first lets threads share a shard.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::vec::IntoIter;

use arrow::array::{ArrayRef, RecordBatch, layout, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{self, Message, root_as_footer, root_as_message};
use bytes::Bytes;
use tensql_core::column::batch_of;
use tensql_core::{Result, bail};

use super::ipc_refusals::{check_message, check_schema, unreadable_schema};
use super::ipc_rows::{Position, RowReader, is_read_by_rows};
use super::{Batches, Reader, Request, Unit, check_room};
use crate::files::File;
use crate::files::file::damaged;

pub(super) const FILE_MAGIC: &[u8] = b"ARROW1";
pub(super) const STREAM_MAGIC: &[u8] = &[0xff; 4];

/// How much of a remote file is fetched for a header. Most are smaller.
const HEADER_BYTES: usize = 16 << 10;

/// A message's header and body.
struct Frame {
    header: Buffer,
    body: File,
}

impl Frame {
    fn message(&self) -> Result<Message<'_>> {
        root_as_message(&self.header).map_err(|_| damaged())
    }
}

pub(super) struct Ipc {
    schema: SchemaRef,
    batches: Vec<Batch>,
    units: Vec<Unit>,
}

struct Batch {
    frame: Frame,
    /// As they stood before it.
    dictionaries: Arc<HashMap<i64, ArrayRef>>,
    /// Which of its arrays and buffers each column has.
    columns: Vec<Range<Position>>,
}

/// The message at `start` and where the next one starts, or `None` at the end of a stream.
fn frame_at(file: &File, start: i64) -> Result<Option<(Frame, i64)>> {
    if start == file.len() as i64 {
        return Ok(None);
    }
    let rest = file.part(start, (file.len() as i64).checked_sub(start).ok_or_else(damaged)?)?;
    let head = rest.buffered(HEADER_BYTES);
    let prefix = if head.array::<4>(0)? == STREAM_MAGIC { 8 } else { 4 };
    let header_len = i64::from(i32::from_le_bytes(head.array(prefix - 4)?));
    if header_len == 0 {
        return Ok(None);
    }
    // A copy lets go of what was fetched beside it.
    let header = Buffer::from_slice_ref(&*head.read(prefix, header_len)?);
    let body_len = root_as_message(&header)
        .map_err(|error| unreadable_schema(&format!("{error:?}")).unwrap_or_else(damaged))?
        .bodyLength();
    let body = rest.part(prefix + header_len, body_len)?;
    Ok(Some((Frame { header, body }, start + prefix + header_len + body_len)))
}

fn schema_of(schema: Option<ipc::Schema>) -> Result<SchemaRef> {
    let schema = schema.ok_or_else(damaged)?;
    check_schema(schema)?;
    Ok(Arc::new(fb_to_schema(schema)))
}

fn stream_frames(file: &File) -> Result<(SchemaRef, Vec<Frame>)> {
    let (first, mut next) = frame_at(file, 0)?.ok_or_else(damaged)?;
    let mut frames = Vec::new();
    while let Some((frame, after)) = frame_at(file, next)? {
        frames.push(frame);
        next = after;
    }
    // Its end is marked by eight bytes.
    if file.array(next + 8).is_ok_and(|bytes: [u8; 4]| bytes == STREAM_MAGIC) {
        bail!("a second stream follows the first, as where files were joined; save each in a file of its own");
    }
    Ok((schema_of(first.message()?.header_as_schema())?, frames))
}

/// Before Arrow 0.15, a stream started with its schema's length and no marker.
pub(super) fn is_old_stream(file: &File) -> bool {
    const MOST_SCHEMA_BYTES: i32 = 16 << 20;
    file.array(0).is_ok_and(|length| i32::from_le_bytes(length) <= MOST_SCHEMA_BYTES)
        && matches!(frame_at(file, 0), Ok(Some((first, _))) if first.message().is_ok_and(|first| first.header_as_schema().is_some()))
}

fn file_frames(file: &File) -> Result<(SchemaRef, Vec<Frame>)> {
    let footer_end = file.len() as i64 - 4 - FILE_MAGIC.len() as i64;
    if file.read(footer_end + 4, FILE_MAGIC.len())? != FILE_MAGIC {
        return Err(damaged());
    }
    let footer_len = i64::from(i32::from_le_bytes(file.array(footer_end)?));
    let footer = file.read(footer_end - footer_len, footer_len)?;
    let footer =
        root_as_footer(&footer).map_err(|error| unreadable_schema(&format!("{error:?}")).unwrap_or_else(damaged))?;
    let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
    let frames = blocks.map(|block| Ok(frame_at(file, block.offset())?.ok_or_else(damaged)?.0));
    Ok((schema_of(footer.schema())?, frames.collect::<Result<_>>()?))
}

impl Ipc {
    pub fn open(file: File) -> Result<Self> {
        let is_stream = !FILE_MAGIC.starts_with(&file.array::<4>(0)?);
        let (schema, frames) = if is_stream { stream_frames(&file) } else { file_frames(&file) }?;
        let (mut batches, mut units, mut dictionaries) = (Vec::new(), Vec::new(), Arc::new(HashMap::new()));
        for frame in frames {
            let message = frame.message()?;
            check_message(message)?;
            if let Some(dictionary) = message.header_as_dictionary_batch() {
                let (body, data) = (frame.body.bytes()?, dictionary.data().ok_or_else(damaged)?);
                check_expansion(data, &body, 0..data.buffers().map_or(0, |buffers| buffers.len()))?;
                read_dictionary(
                    &body.into(),
                    dictionary,
                    &schema,
                    Arc::make_mut(&mut dictionaries),
                    &message.version(),
                )?;
                continue;
            }
            let (unit, columns) = measure(&schema, message.header_as_record_batch().ok_or_else(damaged)?, &frame.body)?;
            units.push(unit);
            batches.push(Batch { frame, dictionaries: dictionaries.clone(), columns });
        }
        Ok(Self { schema, batches, units })
    }
}

/// The size of each buffer. Of a remote one that is compressed, it is a guess.
fn decoded_sizes(batch: ipc::RecordBatch, body: &File) -> Result<Vec<usize>> {
    let size = |buffer: &ipc::Buffer| match body.part(buffer.offset(), buffer.length())? {
        data if batch.compression().is_none() || data.len() == 0 => Ok(data.len()),
        data if !data.is_near() => Ok(8 * data.len()),
        // A compressed buffer starts with its full size, or -1 if it was left as it is.
        data => Ok(usize::try_from(i64::from_le_bytes(data.array(0)?)).unwrap_or(data.len() - 8)),
    };
    batch.buffers().into_iter().flatten().map(size).collect()
}

/// Fails if some compressed buffers would take more memory than there is.
fn check_expansion(batch: ipc::RecordBatch, body: &Bytes, wanted: impl Iterator<Item = usize> + Clone) -> Result<()> {
    /// The most that LZ4 can expand.
    const LZ4_RATIO: usize = 255;
    let Some((compression, buffers)) = batch.compression().zip(batch.buffers()) else { return Ok(()) };
    let (body, sizes) = (File::from(body.clone()), decoded_sizes(batch, &body.clone().into())?);
    check_room(wanted.clone().map(|index| sizes[index]).fold(0, usize::saturating_add))?;
    // Arrow expands LZ4 to its end, whatever size is stated.
    for index in wanted.filter(|_| compression.codec() == ipc::CompressionType::LZ4_FRAME) {
        let data = body.read(buffers.get(index).offset(), buffers.get(index).length())?;
        if data.len() > 8 && data[..8] != [0xff; 8] && check_room(LZ4_RATIO * data.len()).is_err() {
            let mut expanded = lz4_flex::frame::FrameDecoder::new(&data[8..]).take(sizes[index] as u64 + 1);
            if io::copy(&mut expanded, &mut io::sink())? != sizes[index] as u64 {
                bail!("a buffer does not expand to the {} bytes that it states; the file is damaged", sizes[index]);
            }
        }
    }
    Ok(())
}

/// Finds each column's buffers and adds them up, and checks what Arrow's decoder would panic on or a scan would trust.
fn measure(schema: &SchemaRef, batch: ipc::RecordBatch, body: &File) -> Result<(Unit, Vec<Range<Position>>)> {
    let sizes = decoded_sizes(batch, body)?;
    let is_compressed = batch.compression().is_some();
    let mut contents = Contents {
        are_exact: !is_compressed || body.is_near(),
        sizes: sizes.into_iter(),
        nodes: batch.nodes().into_iter().flatten().copied().collect::<Vec<_>>().into_iter(),
        variadic: batch.variadicBufferCounts().into_iter().flatten().collect::<Vec<_>>().into_iter(),
    };
    let all = contents.left();
    let position = |contents: &Contents| {
        let left = contents.left();
        Position { node: all.node - left.node, buffer: all.buffer - left.buffer, count: all.count - left.count }
    };
    let column = |field: &FieldRef| match contents.nodes.as_slice().first() {
        Some(node) if node.length() == batch.length() => {
            let first = position(&contents);
            Ok((contents.bytes(field.data_type())?, first..position(&contents)))
        }
        _ => Err(damaged()),
    };
    let (bytes, columns) = schema.fields().iter().map(column).collect::<Result<_>>()?;
    let rows = batch.length().try_into().map_err(|_| damaged())?;
    let has_runs = schema.fields().iter().all(|field| is_read_by_rows(field.data_type()));
    Ok((Unit { rows, bytes, by_rows: !is_compressed && body.is_near() && has_runs }, columns))
}

/// What is left of a record batch's header, which lists its arrays depth first.
struct Contents {
    are_exact: bool,
    sizes: IntoIter<usize>,
    nodes: IntoIter<ipc::FieldNode>,
    variadic: IntoIter<i64>,
}

impl Contents {
    fn left(&self) -> Position {
        Position { node: self.nodes.len(), buffer: self.sizes.len(), count: self.variadic.len() }
    }

    /// The bytes of the next array and its children.
    fn bytes(&mut self, data_type: &DataType) -> Result<usize> {
        let (own, node) = (layout(data_type), self.nodes.next().ok_or_else(damaged)?);
        if own.can_contain_null_mask {
            let mask = self.sizes.next().ok_or_else(damaged)?;
            if self.are_exact && node.null_count() != 0 && (mask as u64) < (node.length() as u64).div_ceil(8) {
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

    fn decode(&self, request: &Request) -> Result<Batches> {
        let (unit, columns, rows) = (&self.units[request.unit], request.numbers(), request.rows.clone());
        let is_in_place = rows.len() == unit.rows && self.batches[request.unit].frame.body.is_in_memory();
        request.answer(if unit.by_rows && !is_in_place {
            self.read_rows(request.unit, &columns, rows)?
        } else {
            self.read_whole(request.unit, &columns)?
        })
    }
}

impl Ipc {
    fn read_whole(&self, unit: usize, columns: &[usize]) -> Result<RecordBatch> {
        let Batch { frame, dictionaries, columns: places } = &self.batches[unit];
        let wanted = || columns.iter().map(|&column| places[column].start.buffer..places[column].end.buffer);
        let message = frame.message()?;
        let header = message.header_as_record_batch().ok_or_else(damaged)?;
        let is_whole = frame.body.is_in_memory() || columns.len() == places.len();
        let body = if is_whole { frame.body.bytes()? } else { fetch(header, &frame.body, wanted())? };
        check_expansion(header, &body, wanted().flatten())?;
        let batch = read_record_batch(
            &body.into(),
            header,
            self.schema.clone(),
            dictionaries,
            Some(columns),
            &message.version(),
        )?;
        Ok(batch)
    }

    fn read_rows(&self, unit: usize, columns: &[usize], rows: Range<usize>) -> Result<RecordBatch> {
        let Batch { frame, dictionaries, columns: places } = &self.batches[unit];
        let header = frame.message()?.header_as_record_batch().ok_or_else(damaged)?;
        let read = |&column: &usize| {
            let mut reader = RowReader { header, body: &frame.body, dictionaries, next: places[column].start };
            reader.array(self.schema.field(column), rows.clone()).map(make_array)
        };
        let arrays = columns.iter().map(read).collect::<Result<_>>()?;
        Ok(batch_of(Arc::new(self.schema.project(columns)?), arrays, rows.len())?)
    }
}

/// A body with zeros in place of all but some runs of its buffers.
fn fetch(batch: ipc::RecordBatch, body: &File, runs: impl Iterator<Item = Range<usize>>) -> Result<Bytes> {
    check_room(body.len())?;
    let (buffers, mut sparse) = (batch.buffers().ok_or_else(damaged)?, vec![0; body.len()]);
    for run in runs {
        let spans = run
            .map(|index| buffers.get(index))
            .filter(|buffer| buffer.length() > 0)
            .map(|buffer| (buffer.offset(), buffer.offset() + buffer.length()));
        if let Some((start, end)) = spans.reduce(|(a, b), (c, d)| (a.min(c), b.max(d))) {
            sparse[start as usize..end as usize].copy_from_slice(&body.read(start, end - start)?);
        }
    }
    Ok(sparse.into())
}
