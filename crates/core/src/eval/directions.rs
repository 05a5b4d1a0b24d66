//! Runs of length 1, and the cosines between runs, however large or small their norms are.

use super::contract::contract;
use super::statistic::Over;
use super::{Fit, Lazy, Statistic};
use crate::Result;
use crate::column::{Target, Tensors, produce};
use crate::kernels::{Cell, Function, Isa, SHORTEST_RUN, Window, half_cosines};
use crate::types::DType;

/// Divides by the norm.
pub(super) fn normalize(x: Lazy, over: &Over) -> Result<Lazy> {
    let dtype = x.dtype().of_mean();
    let norm = over.norm(x.clone())?.to(dtype).computed()?;
    let (x, norm) = match rescaled(&x, &norm, over)? {
        Some(x) => (x.clone(), over.norm(x)?.to(dtype)),
        None => (x.to(dtype), norm.into()),
    };
    x.zip(Function::Div, over.spread(norm)?)
}

/// The runs, with a power of two applied to those whose norms may overflow or have lost digits. `None` if none has.
fn rescaled(x: &Lazy, norms: &Tensors, over: &Over) -> Result<Option<Lazy>> {
    fn any_outside<T: Cell + Into<f64>>(norms: &Tensors, [least, most]: [f64; 2]) -> bool {
        let is_outside = |norm: f64| (norm > most) | (norm < least) & (norm > 0.0);
        norms.cells::<T>().iter().fold(false, |any, &norm| any | is_outside(norm.into()))
    }
    let is_single = norms.dtype() == DType::Float32;
    let bounds @ [least, most] = if is_single { [1e-30, 1e38] } else { [1e-290, 1e307] };
    if !(if is_single { any_outside::<f32>(norms, bounds) } else { any_outside::<f64>(norms, bounds) }) {
        return Ok(None);
    }
    let norms = Lazy::from(norms.clone());
    let (below, power) = (|bound| norms.clone().zip_number(Function::Lt, bound), |n| norms.number(2f64.powi(n)));
    let scale = below(least)?.choose(power(100), below(most)?.choose(power(0), power(-100))?)?;
    x.clone().to(norms.dtype()).zip(Function::Mul, over.spread(scale)?).map(Some)
}

/// Along the axes from `kept` on. Side number `unit` is given length 1 first, so that no product leaves the range of the
/// other's elements.
pub(super) fn cosine(mut sides: [Lazy; 2], unit: usize, kept: usize, fit: &Fit) -> Result<Tensors> {
    let (axes, many) = (Vec::from_iter(kept..sides[0].rank()), 1 - unit);
    let over = Over::new(&axes, None);
    sides[unit] = normalize(sides[unit].clone(), &over)?;
    if let Some(cosines) = of_halves(&sides[many], &sides[unit], kept)? {
        // Sizes that only happen to be 1 are refused, as `contract` would.
        return fit.shapes(&sides.each_ref().map(Lazy::lead)).map(|_| cosines);
    }
    let with_norms = |sides: [Lazy; 2]| -> Result<_> {
        let (norms, [a, b]) = (Statistic::Norm.of(sides[many].clone(), &over, "")?.kept()?, sides);
        let cosines = contract(a, b, axes.len(), fit)?.zip(Function::Div, norms.clone())?;
        // Rounding may pass 1, where an arc cosine would fail.
        let cosines = cosines.zip_number(Function::Min, 1.0)?.zip_number(Function::Max, -1.0)?.computed()?;
        // They were computed with the products, while each run was in cache.
        Ok((cosines, norms.computed()?))
    };
    let (cosines, norms) = with_norms(sides.clone())?;
    let Some(scaled) = rescaled(&sides[many], &norms, &over)? else { return Ok(cosines) };
    sides[many] = scaled;
    Ok(with_norms(sides)?.0)
}

/// The cosines of stored 16-bit vectors with one of length 1, in one pass. `None` for any other operands.
fn of_halves(many: &Lazy, unit: &Lazy, kept: usize) -> Result<Option<Tensors>> {
    let Some(x) = many.stored_halves().filter(|_| unit.rows().len == 1 && unit.rows().is_valid(0)) else {
        return Ok(None);
    };
    let sizes = unit.lead().with_shape(0, <[_]>::to_vec);
    let is_run = |rows| {
        let view = x.view(rows);
        view.is_dense() && view.shape()[kept + 1..] == sizes[kept..]
    };
    let is_one = sizes[..kept].iter().all(|&size| size == 1) && sizes.iter().product::<usize>() >= SHORTEST_RUN;
    if !(is_one && x.rows().blocks().all(is_run)) {
        return Ok(None);
    }
    let unit = unit.clone().computed()?.dense()?;
    let unit = bytemuck::cast_slice(unit.dense_bytes(&unit.row_view(0)));
    let shape = |row, shape: &mut [usize]| {
        x.with_shape(row, |sizes| shape.copy_from_slice(&sizes[..kept]));
        Ok(())
    };
    let write = |rows, target: &mut Target| {
        let (view, to) = (x.view(rows), target.view());
        let bytes = view.count() * x.dtype().width();
        let part = |window: &Window, part: &mut Target| {
            let mut view = view;
            window.narrow(&mut view);
            half_cosines(Isa::best(), (x.dtype(), x.dense_bytes(&view)), unit, part.cells());
            Ok(())
        };
        match bytes {
            0 => Ok(()),
            _ if Window::pays(bytes) => target.in_parts(&to, Window::cut_view(&to, bytes), &part),
            _ => part(&Window::default(), target),
        }
    };
    // SAFETY: the kernel writes a cosine for each run, and a block without runs has an empty target.
    unsafe { produce(DType::Float32, kept, x.rows(), shape, write) }.map(Some)
}
