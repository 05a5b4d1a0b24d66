//! The type of a tensor, as users see it.

use super::{
    Constant, Coords, DType, Dim, Labels, MAX_ELEMENTS, MAX_RANK, MAX_SPARSE_ELEMENTS, count_within, element_count,
};
use crate::{Result, bail, fault, suggestion};

/// A dtype and ordered dimensions. It prints and parses as `float32[time=6, pos=?, features={u, v}]`.
///
/// The plain form, `{}`, shortens long lists of labels and coordinates. The alternate form, `{:#}`, is exact.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TensorType {
    dtype: DType,
    dims: Vec<Dim>,
}

impl TensorType {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn dims(&self) -> &[Dim] {
        &self.dims
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }
}

#[doc(hidden)]
impl TensorType {
    pub fn new(dtype: DType, dims: Vec<Dim>) -> Result<Self> {
        Self::held(dtype, dims, false)
    }

    /// A sparse tensor may be far larger.
    pub fn held(dtype: DType, dims: Vec<Dim>, is_sparse: bool) -> Result<Self> {
        if dims.len() > MAX_RANK {
            bail!("{} dimensions pass the limit of {MAX_RANK}", dims.len());
        }
        for (axis, dim) in dims.iter().enumerate() {
            match dim.name.as_deref() {
                Some("") => bail!("a dimension's name cannot be empty"),
                Some(name) if dims[..axis].iter().any(|other| other.name == dim.name) => {
                    bail!("the dimension name '{name}' is repeated")
                }
                _ => {}
            }
        }
        let tensor = Self { dtype, dims };
        let most = if is_sparse { MAX_SPARSE_ELEMENTS } else { MAX_ELEMENTS };
        if count_within(tensor.dims.iter().filter_map(|dim| dim.size), most).is_none() {
            bail!("{tensor} passes the limit of {most} elements in a row");
        }
        Ok(tensor)
    }

    /// Whether only a sparse tensor can be so large.
    fn is_vast(&self) -> bool {
        element_count(self.dims.iter().filter_map(|dim| dim.size)).is_none()
    }

    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, dims: Vec::new() }
    }

    /// The shape, if every row has the same one.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.dims.iter().map(|dim| dim.size).collect()
    }

    /// The bytes of one tensor, were each size that varies 1.
    pub fn known_bytes(&self) -> usize {
        self.dims().iter().filter_map(|dim| dim.size).product::<usize>() * self.dtype().width()
    }

    pub fn has_names(&self) -> bool {
        self.dims.iter().any(|dim| dim.name.is_some())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.dims.iter().position(|dim| dim.name.as_deref() == Some(name))
    }

    /// The axis that a name or a position denotes.
    pub fn axis(&self, dim: &Constant) -> Result<usize> {
        match dim {
            Constant::Text(name) => self.position(name).ok_or_else(|| {
                let hint = if self.has_names() {
                    suggestion(name, self.dims.iter().filter_map(|dim| dim.name.as_deref()))
                } else {
                    "; name its dimensions with tensor(x, names) or in col_cfg, or give a position".to_owned()
                };
                fault!("no dimension '{name}' in {self}{hint}")
            }),
            Constant::Int(position) => {
                usize::try_from(if *position < 0 { position + self.rank() as i128 } else { *position })
                    .ok()
                    .filter(|&axis| axis < self.rank())
                    .ok_or_else(|| fault!("no dimension at position {position} in {self}; positions start at 0"))
            }
            other => bail!("a dimension is a name or a position, not {other}"),
        }
    }

    /// The distinct axes that one dimension or a list of them denotes. `NULL` means all.
    pub fn axes(&self, dims: &Constant) -> Result<Vec<usize>> {
        if *dims == Constant::Null {
            return Ok((0..self.rank()).collect());
        }
        let mut axes = Vec::new();
        for dim in dims.items() {
            let axis = self.axis(dim)?;
            if axes.contains(&axis) {
                bail!("dimension {} of {self} is given twice", self.describe(axis));
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    /// An axis as messages refer to it: `'pos'`, or its position if it has no name.
    pub fn describe(&self, axis: usize) -> String {
        self.dims[axis].describe(axis)
    }

    /// An axis and this type, as messages refer to them.
    pub fn describe_in_full(&self, axis: usize) -> String {
        format!("dimension {} of {self}", self.describe(axis))
    }

    /// Checks one row's shape against the sizes that are fixed.
    pub fn check_shape(&self, shape: &[usize]) -> Result<()> {
        let Some((dim, size)) =
            self.dims.iter().zip(shape).find(|(dim, size)| dim.size.is_some_and(|fixed| fixed != **size))
        else {
            return Ok(());
        };
        let hint = match dim.size.filter(|_| dim.has_keys()) {
            Some(count) if dim.labels.is_some() => format!(": it needs {size} labels, not {count}"),
            Some(count) => format!(": it needs {size} coordinates, not {count}"),
            None => String::new(),
        };
        bail!("a row of shape {shape:?} disagrees with its type, {self}{hint}")
    }

    /// The first of our axes whose name `other` gives to another axis.
    pub fn axis_moved_in(&self, other: &Self) -> Option<usize> {
        (0..self.rank()).find(|&axis| {
            self.dims[axis].name.as_deref().and_then(|name| other.position(name)).is_some_and(|there| there != axis)
        })
    }

    /// The axes that have labels.
    pub fn labelled_axes(&self) -> Vec<usize> {
        (0..self.rank()).filter(|&axis| self.dims[axis].labels.is_some()).collect()
    }

    /// Where a new dimension goes. A negative position counts from the end of the result.
    pub fn insertion_axis(&self, position: i64) -> Result<usize> {
        usize::try_from(if position < 0 { position + self.rank() as i64 + 1 } else { position })
            .ok()
            .filter(|&axis| axis <= self.rank())
            .ok_or_else(|| fault!("a new dimension of {self} cannot go at position {position}; positions start at 0"))
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, dims: self.dims.clone() }
    }

    /// The same dtype with changed dimensions.
    pub fn edit(&self, change: impl FnOnce(&mut Vec<Dim>)) -> Result<Self> {
        let mut dims = self.dims.clone();
        change(&mut dims);
        Self::held(self.dtype, dims, self.is_vast()).map_err(|error| fault!("{error}, in a result made from {self}"))
    }

    /// The type with just these distinct axes, in this order.
    pub fn keeping(&self, axes: &[usize]) -> Self {
        Self { dtype: self.dtype, dims: axes.iter().map(|&axis| self.dims[axis].clone()).collect() }
    }

    pub fn without(&self, axes: &[usize]) -> Self {
        self.keeping(&(0..self.rank()).filter(|axis| !axes.contains(axis)).collect::<Vec<_>>())
    }

    /// Names every dimension; `NULL` leaves one without a name.
    pub fn named(&self, names: &[Constant]) -> Result<Self> {
        if names.len() != self.rank() {
            bail!("{} names for the {} dimensions of {self}", names.len(), self.rank());
        }
        let names = names.iter().map(|name| Ok(name.as_name()?.map(str::to_owned))).collect::<Result<Vec<_>>>()?;
        self.edit(|dims| dims.iter_mut().zip(names).for_each(|(dim, name)| dim.name = name))
    }

    /// Labels an axis, which also fixes its size.
    pub fn labelled(&self, axis: usize, labels: Labels) -> Result<Self> {
        if self.dims[axis].size.is_some_and(|size| size != labels.len()) {
            bail!("{} labels for dimension {} of {self}", labels.len(), self.describe(axis));
        }
        let bare = Dim::new(self.dims[axis].name.as_deref(), Some(labels.len()));
        self.edit(|dims| dims[axis] = Dim { labels: Some(labels), ..bare })
    }

    /// Gives an axis coordinates, which also fixes its size.
    pub fn located(&self, axis: usize, coords: Coords) -> Result<Self> {
        if self.dims[axis].size.is_some_and(|size| size != coords.len()) {
            bail!("{} coordinates for dimension {} of {self}", coords.len(), self.describe(axis));
        }
        let bare = Dim::new(self.dims[axis].name.as_deref(), Some(coords.len()));
        self.edit(|dims| dims[axis] = Dim { coords: Some(coords), ..bare })
    }

    /// With neither labels nor coordinates on an axis.
    pub fn without_keys(&self, axis: usize) -> Self {
        let mut bare = self.clone();
        bare.dims[axis] = self.dims[axis].without_keys();
        bare
    }

    /// For each of `other`'s axes, the one of ours that means the same, if the two types have the same dimensions.
    ///
    /// Named dimensions match by name. The rest match in their order.
    pub fn matching_axes(&self, other: &Self) -> Option<Vec<usize>> {
        if self.rank() != other.rank() {
            return None;
        }
        let mut unnamed = (0..self.rank()).filter(|&axis| self.dims[axis].name.is_none());
        other
            .dims
            .iter()
            .map(|dim| dim.name.as_ref().map_or_else(|| unnamed.next(), |name| self.position(name)))
            .collect()
    }

    /// The type that holds the values of both, with our order of dimensions, labels and coordinates.
    pub fn common(&self, other: &Self) -> Result<Self> {
        let clash = |why: &str| fault!("cannot mix {self} with {other}: {why}");
        let dtype = if self.dtype == other.dtype { self.dtype } else { self.dtype.plain() };
        if self.dtype.plain() != other.dtype.plain() {
            return Err(clash("their dtypes differ; convert one with tensor_cast"));
        }
        let axes = other
            .matching_axes(self)
            .ok_or_else(|| clash("their dimensions differ; name them alike with tensor or tensor_rename"))?;
        let mut dims = self.dims.clone();
        for (axis, (dim, theirs)) in dims.iter_mut().zip(axes.iter().map(|&axis| &other.dims[axis])).enumerate() {
            let alike = match (&dim.labels, &theirs.labels) {
                (Some(ours), Some(theirs)) => ours == theirs || ours.positions_of(theirs).is_some(),
                (ours, theirs) => ours == theirs,
            };
            if !alike {
                return Err(clash(&format!("the labels of dimension {} differ", self.describe(axis))));
            }
            theirs.order_for(dim, axis, || format!("{self} and {other}"))?;
            dim.adopt_coords(theirs);
            if dim.coords.is_some() || theirs.coords.is_some() {
                if theirs.size.is_some_and(|size| Some(size) != dim.size) {
                    let dim = self.describe(axis);
                    return Err(clash(&format!(
                        "dimension {dim} has two sizes, and coordinates in one; remove them with tensor_label"
                    )));
                }
            } else if dim.size != theirs.size {
                dim.size = None;
            }
        }
        Self::held(dtype, dims, self.is_vast())
    }
}
