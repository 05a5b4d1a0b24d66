//! Broadcasting: where each operand's dimensions go in a result, by name or else from the right.

use super::Bound;
use crate::eval::{Chain, Fit, Formula, Map, Step};
use crate::kernels::{Function, Rounding};
use crate::types::{Coords, DType, Dim, TensorType, order_by_place};
use crate::{Result, bail, fault};

pub(super) struct Broadcast {
    pub dims: Vec<Dim>,
    /// For each operand, the place of each of its axes among `dims`.
    pub places: Vec<Vec<usize>>,
    /// The places where a size of 1 may not stretch, though it has no name.
    pub rigid: Vec<usize>,
}

impl Broadcast {
    pub fn new(operands: &[Chain]) -> Result<Self> {
        let mut broadcast = Self { dims: Vec::new(), places: Vec::new(), rigid: Vec::new() };
        for (index, operand) in operands.iter().enumerate() {
            broadcast.add(&operand.tensor).map_err(|why| {
                let earlier = operands[..index].iter().filter(|earlier| earlier.tensor.rank() > 0);
                let earlier: Vec<_> = earlier.map(|earlier| earlier.tensor.to_string()).collect();
                fault!("cannot match {} with {}: {why}", earlier.join(" and "), operand.tensor)
            })?;
        }
        Ok(broadcast)
    }

    fn add(&mut self, tensor: &TensorType) -> Result<(), &'static str> {
        let (ours, theirs) = (self.dims.len(), tensor.rank());
        let places = match (self.dims.iter().any(|dim| dim.name.is_some()), tensor.has_names()) {
            (true, true) => self.by_name(tensor)?,
            (named, also_named) if named != also_named && ours != theirs && ours.min(theirs) > 0 => {
                return Err("only one side has names, and their ranks differ; name both with tensor(x, names)");
            }
            _ => {
                let added = theirs.saturating_sub(ours);
                self.dims.splice(..0, vec![Dim::default(); added]);
                self.places.iter_mut().flatten().for_each(|place| *place += added);
                (ours + added - theirs..ours + added).collect()
            }
        };
        for (&place, dim) in places.iter().zip(tensor.dims()) {
            let known = &mut self.dims[place];
            known.name = known.name.take().or_else(|| dim.name.clone());
            known.adopt_keys(dim);
        }
        self.places.push(places);
        Ok(())
    }

    /// Dimensions without a name pair up from the right.
    fn by_name(&mut self, tensor: &TensorType) -> Result<Vec<usize>, &'static str> {
        let ours = self.dims.len();
        let mut unnamed = (0..ours).rev().filter(|&place| self.dims[place].name.is_none());
        let place = |dim: &Dim| match dim.name {
            Some(_) => self.dims.iter().position(|known| known.name == dim.name),
            None => unnamed.next(),
        };
        let mut found: Vec<_> = tensor.dims().iter().rev().map(place).collect();
        found.reverse();
        let left_over = (0..ours).filter(|place| !found.contains(&Some(*place))).map(|place| &self.dims[place]);
        let new = tensor.dims().iter().zip(&found).filter(|(_, place)| place.is_none()).map(|(dim, _)| dim);
        if left_over.clone().count().min(new.clone().count()) > 0 && left_over.chain(new).any(|dim| dim.name.is_none())
        {
            return Err("a dimension without a name may be one that the other side names; name it with tensor_rename");
        }
        let mut append = || {
            self.dims.push(Dim::default());
            self.dims.len() - 1
        };
        Ok(found.into_iter().map(|place| place.unwrap_or_else(&mut append)).collect())
    }

    /// Moves the dimensions at some places to the end, where they must not stretch.
    pub fn put_last(&mut self, last: &[usize]) {
        let order: Vec<_> =
            (0..self.dims.len()).filter(|place| !last.contains(place)).chain(last.iter().copied()).collect();
        self.dims = order.iter().map(|&place| self.dims[place].clone()).collect();
        for place in self.places.iter_mut().flatten() {
            *place = order.iter().position(|old| old == place).expect("the order has every place");
        }
        self.rigid = (order.len() - last.len()..order.len()).collect();
    }

    /// Gives the operands the result's order of dimensions and positions, and settles the sizes that their types tell.
    /// Each then has the result's rank.
    pub fn align(&mut self, operands: Vec<Chain>) -> Result<(Vec<Chain>, Fit)> {
        let axes = self.dims.iter().enumerate().map(|(place, dim)| dim.describe(place)).collect();
        let mut fit = Fit { axes, operands: Vec::new() };
        let roles: &[_] = if operands.len() == 2 {
            &["the left side", "the right side"]
        } else {
            &["the first argument", "the second", "the third"]
        };
        // For each place: the type that fixed its size, and whether any operand's size there differs by row.
        let mut sizes: Vec<(Option<TensorType>, bool)> = vec![(None, false); self.dims.len()];
        let mut aligned = Vec::new();
        for ((operand, places), role) in operands.into_iter().zip(&self.places).zip(roles) {
            let given = operand.tensor.clone();
            let (mut operand, mut rigid) = (placed(operand, places, self.dims.len())?, 0);
            for (place, dim) in self.dims.iter_mut().enumerate().filter(|(place, _)| places.contains(place)) {
                let own = &operand.tensor.dims()[place];
                let stretches = dim.name.is_none() && !own.has_keys() && !self.rigid.contains(&place);
                rigid |= u32::from(!stretches) << place;
                match (own.size, &sizes[place].0) {
                    (None, _) => sizes[place].1 = true,
                    (Some(1), _) if stretches => {}
                    (size, None) => (dim.size, sizes[place].0) = (size, Some(given.clone())),
                    (size, _)
                        if size == dim.size
                            || own.coords.is_some() && dim.coords.as_ref().map(Coords::len) == dim.size => {}
                    (_, Some(first)) => {
                        bail!("dimension {} has different sizes in {first} and {given}", fit.axes[place])
                    }
                }
                let first = sizes[place].0.as_ref().unwrap_or(&given);
                operand = operand.align_keys(place, dim, || format!("{first} and {given}"))?;
            }
            fit.operands.push((role, rigid));
            aligned.push(operand);
        }
        for (dim, (_, varies)) in self.dims.iter_mut().zip(sizes) {
            dim.size = dim.size.or((!varies).then_some(1));
        }
        Ok((aligned, fit))
    }
}

/// An operand with its axes at these places, and with a size of 1 at the others.
fn placed(operand: Chain, places: &[usize], rank: usize) -> Result<Chain> {
    let mut lacking = (0..rank).filter(|place| !places.contains(place));
    lacking.try_fold(operand.permute(order_by_place(places)), |operand, place| operand.insert(place, None))
}

/// Booleans, from those or from integers, which count where they are not 0.
pub(super) fn as_mask(mask: Chain) -> Result<Chain> {
    if mask.tensor.dtype().is_float() {
        bail!("the mask must be bool or integers, not {}", mask.tensor);
    }
    Ok(mask.cast(DType::Bool, Rounding::Overflowing))
}

/// Broadcasts an operand, such as `the mask`, against `x`. That neither stretches nor gains a dimension, but it may gain
/// coordinates.
pub(super) fn stretch_to(operand: Chain, role: &'static str, x: &mut Chain) -> Result<(Chain, Fit)> {
    let (given, own) = (operand.tensor.clone(), x.tensor.clone());
    let mut both = Broadcast { dims: Vec::new(), places: Vec::new(), rigid: Vec::new() };
    let unnamed = |tensor: &TensorType| tensor.dims().iter().filter(|dim| dim.name.is_none()).count();
    let is_doubtful = own.has_names() && given.has_names() && (1..unnamed(&own)).contains(&unnamed(&given));
    if is_doubtful || both.add(&own).and_then(|()| both.add(&given)).is_err() || both.dims.len() > own.rank() {
        bail!("{role} {given} does not match {own}; name its dimensions after some of the tensor's");
    }
    let mut operand = placed(operand, &both.places[1], own.rank())?;
    for (axis, dim) in own.dims().iter().enumerate().filter(|(axis, _)| both.places[1].contains(axis)) {
        // Only a dimension that has a name on neither side may stretch.
        let named = operand.tensor.edit(|dims| dims[axis].name = dims[axis].name.take().or(dim.name.clone()))?;
        let its = &named.dims()[axis];
        if its.differs_in_size(dim) && (its.size != Some(1) || its.name.is_some()) {
            bail!("dimension {} has different sizes in {own} and in {role} {given}", own.describe(axis));
        }
        if its.name.is_some() || its.size != Some(1) {
            x.tensor = x.tensor.edit(|dims| dims[axis].adopt_coords(its))?;
        }
        operand = operand.typed(named).align_keys(axis, dim, || format!("{own} and {role} {given}"))?;
    }
    let named = operand.tensor.dims().iter().zip(0..).map(|(dim, axis)| u32::from(dim.name.is_some()) << axis).sum();
    let axes = (0..own.rank()).map(|axis| own.describe(axis)).collect();
    Ok((operand, Fit { axes, operands: vec![("the tensor", u32::MAX), (role, named)] }))
}

/// An element-wise function of up to three operands, whose result is made `dtype`.
pub(super) fn mapped(formula: Formula, operands: Vec<Chain>, dtype: DType) -> Result<Chain> {
    let mut broadcast = Broadcast::new(&operands)?;
    let (mut others, fit) = broadcast.align(operands)?;
    let first = others.remove(0);
    let map = Map { formula, others, fit, dtype };
    let is_sparse = map.suits_sparse(&first);
    let tensor = TensorType::held(dtype, broadcast.dims, is_sparse)?;
    Ok(first.compute(Step::Map(Box::new(map)), tensor).encoded(is_sparse))
}

/// The same as a whole call.
pub(super) fn element_wise(formula: Formula, operands: Vec<Chain>, dtype: DType) -> Result<Bound> {
    mapped(formula, operands, dtype).map(Bound::from)
}

/// A function of `x` and an operand that is [stretched to it](stretch_to).
pub(super) fn beside(x: Chain, formula: Formula, (operand, fit): &(Chain, Fit), dtype: DType) -> Chain {
    let tensor = x.tensor.with_dtype(dtype);
    x.compute(Step::Map(Box::new(Map { formula, others: vec![operand.clone()], fit: fit.clone(), dtype })), tensor)
}

/// [`element_wise`], of just one function.
pub(super) fn apply(function: Function, operands: Vec<Chain>, dtype: DType) -> Result<Bound> {
    element_wise(Formula::Apply(function), operands, dtype)
}
