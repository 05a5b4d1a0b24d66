//! Broadcasting: where each operand's dimensions go in a result, by name or else from the right.

use super::Bound;
use crate::eval::{Chain, Fit, Formula, Map, Step};
use crate::kernels::Function;
use crate::types::{DType, Dim, TensorType, order_by_place};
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
            known.labels = known.labels.take().or_else(|| dim.labels.clone());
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

    /// Gives the operands the result's order of dimensions and labels, and settles the sizes that their types tell.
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
                let stretches = dim.name.is_none() && own.labels.is_none() && !self.rigid.contains(&place);
                rigid |= u32::from(!stretches) << place;
                match (own.size, &sizes[place].0) {
                    (None, _) => sizes[place].1 = true,
                    (Some(1), _) if stretches => {}
                    (size, None) => (dim.size, sizes[place].0) = (size, Some(given.clone())),
                    (size, _) if size == dim.size => {}
                    (_, Some(first)) => {
                        bail!("dimension {} has different sizes in {first} and {given}", fit.axes[place])
                    }
                }
                operand = operand.align_labels(place, dim).map_err(|_| {
                    let first = sizes[place].0.as_ref().unwrap_or(&given);
                    fault!("dimension {} has different labels in {first} and {given}", fit.axes[place])
                })?;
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

/// Broadcasts a mask against `x`, which itself neither stretches nor gains a dimension.
pub(super) fn align_mask(mask: Chain, x: &TensorType) -> Result<(Chain, Fit)> {
    let given = mask.tensor.clone();
    if given.dtype() != DType::Bool {
        bail!("the mask must be bool, not {given}");
    }
    let mut both = Broadcast { dims: Vec::new(), places: Vec::new(), rigid: Vec::new() };
    let unnamed = |tensor: &TensorType| tensor.dims().iter().filter(|dim| dim.name.is_none()).count();
    let is_doubtful = x.has_names() && given.has_names() && (1..unnamed(x)).contains(&unnamed(&given));
    if is_doubtful || both.add(x).and_then(|()| both.add(&given)).is_err() || both.dims.len() > x.rank() {
        bail!("the mask {given} does not match {x}; name its dimensions after some of the tensor's");
    }
    let mut mask = placed(mask, &both.places[1], x.rank())?;
    for (axis, dim) in x.dims().iter().enumerate().filter(|(axis, _)| both.places[1].contains(axis)) {
        // Only a dimension that has a name on neither side may stretch.
        let named = mask.tensor.edit(|dims| dims[axis].name = dims[axis].name.take().or(dim.name.clone()))?;
        let own = &named.dims()[axis];
        if own.size.zip(dim.size).is_some_and(|(masked, size)| masked != size && (masked != 1 || own.name.is_some())) {
            bail!("dimension {} has different sizes in {x} and in the mask {given}", x.describe(axis));
        }
        mask = mask.typed(named).align_labels(axis, dim)?;
    }
    let named = mask.tensor.dims().iter().zip(0..).map(|(dim, axis)| u32::from(dim.name.is_some()) << axis).sum();
    let axes = (0..x.rank()).map(|axis| x.describe(axis)).collect();
    Ok((mask, Fit { axes, operands: vec![("the tensor", u32::MAX), ("the mask", named)] }))
}

/// An element-wise function of up to three operands, whose result is made `dtype`.
pub(super) fn element_wise(formula: Formula, operands: Vec<Chain>, dtype: DType) -> Result<Bound> {
    let mut broadcast = Broadcast::new(&operands)?;
    let (mut others, fit) = broadcast.align(operands)?;
    let first = others.remove(0);
    let step = Step::Map(Box::new(Map { formula, others, fit, dtype }));
    Ok(first.compute(step, TensorType::new(dtype, broadcast.dims)?).into())
}

/// [`element_wise`], of just one function.
pub(super) fn apply(function: Function, operands: Vec<Chain>, dtype: DType) -> Result<Bound> {
    element_wise(Formula::Apply(function), operands, dtype)
}
