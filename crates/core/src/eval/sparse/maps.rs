//! Element-wise functions that give 0 wherever their sparse operands are 0.

use super::super::{Chain, Fit, Lazy, Map};
use super::Held;
use crate::Result;
use crate::column::{Move, Sparse, Tensors, gathered};
use crate::kernels::sparse::locate;
use crate::types::DType;

fn number(value: f64, dtype: DType) -> Lazy {
    Lazy::from(Tensors::constant(DType::Float64, 0.0)).to(dtype).number(value)
}

impl Map {
    /// Of operands whose sizes of 1 stretch.
    fn computed(&self, operands: Vec<Lazy>) -> Result<Lazy> {
        Ok(self.formula.of(Fit::default().stretch(operands)?)?.to(self.dtype))
    }

    fn gives_zeros(&self, operands: Vec<Lazy>) -> bool {
        let nonzero = self.computed(operands).and_then(|x| x.to(DType::Bool).computed()?.dense());
        nonzero.is_ok_and(|nonzero| nonzero.bytes().iter().fold(0, |any, &flag| any | flag) == 0)
    }

    /// Whether to store the result sparse. Of a dense operand that is no literal, it tries two values.
    pub fn suits_sparse(&self, first: &Chain) -> bool {
        let operands = || std::iter::once(first).chain(&self.others);
        let tried = |operand: &Chain, value| match operand.literal() {
            Some(literal) => literal.into(),
            None => number(if operand.is_sparse { 0.0 } else { value }, operand.tensor.dtype()),
        };
        operands().any(|operand| operand.is_sparse)
            && [1.0, -1.0].into_iter().all(|value| self.gives_zeros(operands().map(|own| tried(own, value)).collect()))
    }
}

/// `None` if a sparse operand stretches, or the function gives something else for its zeros.
pub(super) fn run(map: &Map, operands: &[Held]) -> Result<Option<Held>> {
    let leads: Vec<_> = operands.iter().map(Held::lead).collect();
    let shapes = map.fit.shapes(&Vec::from_iter(&leads))?;
    let at_zero = |operand: &Held| match operand {
        Held::Sparse(x) => number(0.0, x.dtype()),
        Held::Dense(value) => value.x.clone(),
    };
    let mut sparse = Vec::new();
    for x in operands.iter().filter_map(|operand| if let Held::Sparse(x) = operand { Some(x) } else { None }) {
        if shapes.rows.blocks().any(|rows| x.shape(rows.start) != shapes.of(rows.start)) {
            return Ok(None);
        }
        sparse.push(x.clone().for_rows(&shapes.rows)?);
    }
    if !map.gives_zeros(operands.iter().map(at_zero).collect()) {
        return Ok(None);
    }
    let all = Sparse { shapes: shapes.clone(), ..union(&sparse) };
    let mut sparse = sparse.into_iter();
    let kept = |(operand, lead): (&Held, Tensors)| match operand {
        Held::Sparse(_) => spread(&sparse.next().expect("one for each that is sparse"), &all),
        Held::Dense(_) => lead.only_element().unwrap_or_else(|| {
            let (stretched, mut places) = (lead.moved(Move::Stretch(shapes.clone())), Vec::new());
            shapes
                .rows
                .blocks()
                .flatten()
                .for_each(|row| locate(&stretched.row_view(row), all.indices_of(row), &mut places));
            gathered(&stretched, places.into_iter().map(|place| place as usize))
        }),
    };
    let values = map.computed(operands.iter().zip(leads).map(kept).map(Lazy::from).collect())?.computed()?.dense()?;
    Ok(Some(Held::Sparse(Sparse { values, ..all })))
}

fn keeps_the_same(a: &Sparse, b: &Sparse) -> bool {
    a.starts == b.starts && (a.indices.ptr_eq(&b.indices) || a.indices == b.indices)
}

/// The indices that any of them keeps. Its values mean nothing.
fn union(all: &[Sparse]) -> Sparse {
    if all.iter().all(|other| keeps_the_same(&all[0], other)) {
        return all[0].clone();
    }
    let (mut starts, mut indices, mut own) = (vec![0], Vec::new(), Vec::new());
    for row in 0..all[0].rows().len {
        all.iter().for_each(|x| own.extend_from_slice(x.indices_of(row)));
        // The stable sort merges runs that are in order.
        own.sort();
        own.dedup();
        indices.append(&mut own);
        starts.push(indices.len() as i64);
    }
    Sparse { starts: starts.into(), indices: indices.into(), ..all[0].clone() }
}

/// The values of `x` at the indices of `all`, which has every one of its own.
fn spread(x: &Sparse, all: &Sparse) -> Tensors {
    if keeps_the_same(x, all) {
        return x.values.clone();
    }
    let of_row = |row| {
        let mut own = x.span(row).peekable();
        all.indices_of(row).iter().map(move |&index| own.next_if(|&at| x.indices[at] == index).unwrap_or(usize::MAX))
    };
    gathered(&x.values, (0..all.rows().len).flat_map(of_row))
}
