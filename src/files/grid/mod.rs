//! Zarr, NetCDF and HDF5 as one thing: groups of variables, each of which is an array in chunks.

pub mod attributes;
mod calendar;
mod cf;
mod characters;
mod classic;
mod codecs;
mod gather;
mod hdf5;
pub mod zarr;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use tensql_core::types::{DType, MAX_RANK};
use tensql_core::{Error, Result, bail, fault};

use super::{File, Place};
use attributes::Attributes;
pub use calendar::{CALENDAR_KEY, Calendar};
pub use cf::{Decoding, NOT_A_TIME};
pub use gather::{Selection, gather};

/// How a file of either kind starts.
pub const CLASSIC_MAGIC: &[u8] = b"CDF";
pub const HDF5_MAGIC: &[u8] = b"\x89HDF";

/// The most that a chunk may decode to.
const MOST_CHUNK_BYTES: usize = 2 << 30;

/// What an array that is stored in one piece is read in, and what text counts as.
const SLAB_BYTES: usize = 1 << 20;
const TEXT_BYTES: usize = 16;

const MOST_GROUPS: usize = 1 << 16;

pub struct Variable {
    pub name: String,
    /// Where it has them, the names of its dimensions.
    pub dims: Vec<Option<String>>,
    pub shape: Vec<usize>,
    pub attributes: Attributes,
    /// The attributes that are stored as `float32`.
    pub singles: Vec<String>,
    /// An error here fails only a query that reads it.
    pub cells: Result<Cells>,
}

/// A variable's elements.
pub struct Cells {
    /// `None` for text. Booleans come as bytes.
    pub dtype: Option<DType>,
    /// The shape of every chunk that no edge cuts.
    pub chunk: Vec<usize>,
    pub source: Box<dyn Chunks>,
}

/// Decoded elements, with the distance between neighbours on each axis.
pub struct Chunk {
    pub values: ArrayRef,
    pub strides: Vec<usize>,
}

pub trait Chunks: Send + Sync {
    fn read(&self, index: &[usize]) -> Result<Chunk>;

    /// Fails if the array is no longer the one that was opened. What costs a request waits for `is_new_scan`.
    fn check(&self, _is_new_scan: bool) -> Result<()> {
        Ok(())
    }
}

/// What a group holds directly.
#[derive(Default)]
pub struct Group {
    pub variables: Vec<Variable>,
    /// Coordinates that the groups above it have for its dimensions.
    pub inherited: Vec<Variable>,
    pub unlimited: Vec<String>,
    pub attributes: Attributes,
    groups: Vec<String>,
}

/// Finds a store's group by its path.
type Members = Box<dyn Fn(&str) -> Result<Option<Group>>>;

impl Variable {
    fn unreadable(name: String, error: Error) -> Self {
        let (dims, shape, attributes, singles) = Default::default();
        Self { name, dims, shape, attributes, singles, cells: Err(error) }
    }

    pub fn has_names(&self) -> bool {
        self.dims.iter().any(Option::is_some)
    }

    pub fn axis(&self, dim: &str) -> Option<usize> {
        self.dims.iter().position(|own| own.as_deref() == Some(dim))
    }

    /// Whether it gives the coordinates of the dimension of its own name.
    pub fn is_coordinate(&self) -> bool {
        self.dims.len() == 1 && self.axis(&self.name).is_some()
    }
}

impl Cells {
    /// Checks the sizes that a header claims.
    fn new(dtype: Option<DType>, shape: &[usize], chunk: Vec<usize>, source: impl Chunks + 'static) -> Result<Self> {
        if shape.len() > MAX_RANK {
            bail!("{} dimensions pass the limit of {MAX_RANK}", shape.len());
        }
        let width = dtype.map_or(TEXT_BYTES, DType::width);
        let bytes = |sizes: &[usize]| sizes.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size.max(1)));
        if bytes(shape).is_none_or(|bytes| bytes > isize::MAX as usize) {
            bail!("the shape {shape:?} is too large");
        }
        if chunk.len() != shape.len() || chunk.contains(&0) {
            bail!("chunks of {chunk:?} do not suit the shape {shape:?}");
        }
        if bytes(&chunk).is_none_or(|bytes| bytes > MOST_CHUNK_BYTES) {
            bail!("chunks of {chunk:?} pass the limit of {MOST_CHUNK_BYTES} bytes");
        }
        Ok(Self { dtype, chunk, source: Box::new(source) })
    }

    pub fn width(&self) -> usize {
        self.dtype.map_or(TEXT_BYTES, DType::width)
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk.iter().product::<usize>() * self.width()
    }
}

impl Chunk {
    fn dense(values: ArrayRef, shape: &[usize]) -> Self {
        Self { values, strides: strides(shape, 0..shape.len()) }
    }
}

/// Those of an array whose axes are stored in this order.
fn strides(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Vec<usize> {
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    for axis in order.rev() {
        (strides[axis], stride) = (stride, stride * shape[axis]);
    }
    strides
}

/// The chunks of about `bytes` that are each one run of a row-major array.
pub fn slabs(shape: &[usize], width: usize, bytes: usize) -> Vec<usize> {
    let (mut chunk, mut room) = (shape.to_vec(), (bytes / width.max(1)).max(1));
    for size in chunk.iter_mut().rev() {
        let whole = (*size).max(1);
        (*size, room) = (whole.div_ceil(whole.div_ceil(room)), (room / whole).max(1));
    }
    chunk
}

/// The first position of a chunk on each axis, and its sizes inside the array.
fn extent(shape: &[usize], chunk: &[usize], index: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let axis = |axis: usize| (index[axis] * chunk[axis], chunk[axis].min(shape[axis] - index[axis] * chunk[axis]));
    (0..shape.len()).map(axis).unzip()
}

/// The dtype in which elements are held.
pub fn held(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::UInt8 } else { dtype }
}

pub fn numbers(dtype: DType, bytes: Buffer) -> Result<ArrayRef> {
    let data = ArrayData::builder(held(dtype).to_arrow()).len(bytes.len() / dtype.width());
    Ok(make_array(data.add_buffer(bytes).align_buffers(true).build()?))
}

/// The bytes of an array of numbers.
pub fn bytes_of(values: &ArrayRef) -> Buffer {
    let (data, width) = (values.to_data(), values.data_type().primitive_width().unwrap_or(1));
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

/// The group at `path` of a store whose file, or first file, is this one. One that names no dimension also has, under
/// their paths, the arrays below it that name none.
pub fn open(place: &Place, file: File, path: Option<&str>) -> Result<Group> {
    let members: Members = match &file.read(0, file.len().min(4))?[..] {
        _ if zarr::is_marker(&place.name()) => Box::new(zarr::Store::open(place)?.into_members()),
        start if start.starts_with(CLASSIC_MAGIC) => {
            Box::new(move |path| path.is_empty().then(|| classic::open(&file)).transpose())
        }
        _ => Box::new(hdf5::members(file)?),
    };
    let path = path.unwrap_or_default().trim_matches('/');
    let listed = |groups: &[String]| groups.iter().take(20).cloned().collect::<Vec<_>>().join(", ");
    let Some(mut group) = members(path)? else {
        let above = members(path.rsplit_once('/').unwrap_or_default().0)?.unwrap_or_default().groups;
        bail!("no group '{path}'{}{}", if above.is_empty() { "" } else { "; there are " }, listed(&above));
    };
    let is_plain = |group: &Group| !group.variables.iter().any(Variable::has_names);
    let (mut below, mut named) = (if is_plain(&group) { group.groups.clone() } else { Vec::new() }, Vec::new());
    for next in 0.. {
        let Some(inner) = below.get(next).cloned() else { break };
        if below.len() > MOST_GROUPS || inner.split('/').count() > tensql_core::types::MAX_NESTING {
            bail!("the groups are more than {MOST_GROUPS}, or nested too deep; pick one with the option 'group'");
        }
        let whole = if path.is_empty() { inner.clone() } else { format!("{path}/{inner}") };
        let found = members(&whole)?.unwrap_or_default();
        if !is_plain(&found) {
            named.push(whole);
            continue;
        }
        below.extend(found.groups.iter().map(|name| format!("{inner}/{name}")));
        let with_path = |own: Variable| Variable { name: format!("{inner}/{}", own.name), ..own };
        group.variables.extend(found.variables.into_iter().map(with_path));
    }
    match (&group.variables[..], &named[..]) {
        ([], []) => Err(fault!("there are no arrays here")),
        ([], _) => bail!("the variables are in groups, such as {}; pick one with the option 'group'", listed(&named)),
        _ => Ok(group),
    }
}
