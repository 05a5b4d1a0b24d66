//! Each kernel against ndarray or a plain loop, on each instruction set, at sizes around the vector widths.

mod floats;

use std::mem::MaybeUninit;

use half::f16;
use ndarray::{Array2, Array3, ArrayD, ArrayViewD, Axis};

use super::cell::rounded_to_odd;
use super::*;
use crate::types::DType;

const SIZES: [usize; 12] = [0, 1, 2, 3, 5, 7, 8, 9, 16, 17, 33, 70];

/// Distinct values, seen through a random permutation and perhaps with one axis selected.
fn random_case<T>(random: &mut fastrand::Rng, value: impl Fn(usize) -> T) -> (ArrayD<T>, Vec<usize>, Option<usize>) {
    let mut shape: Vec<_> = (0..random.usize(0..=4)).map(|_| SIZES[random.usize(..SIZES.len())]).collect();
    while shape.iter().product::<usize>() > 20_000 {
        shape.pop();
    }
    let mut order: Vec<_> = (0..shape.len()).collect();
    random.shuffle(&mut order);
    let selected = (0..shape.len()).find(|&axis| shape[order[axis]] > 1 && random.u8(..4) == 0);
    (ArrayD::from_shape_vec(&shape[..], (0..shape.iter().product()).map(value).collect()).unwrap(), order, selected)
}

/// The element at `offset`, repeated to fill `shape`.
fn repeated(offset: isize, shape: &[usize]) -> View {
    let mut view = View::strided(shape.iter().map(|&size| (size, 0)));
    view.offset = offset;
    view
}

fn views<'a, T>(array: &'a ArrayD<T>, order: &[usize], selected: Option<usize>) -> (View, ArrayViewD<'a, T>) {
    let (mut ours, mut theirs) = (View::dense(0, array.shape().iter().copied()), array.view().permuted_axes(order));
    ours.permute(0, order);
    if let Some(axis) = selected {
        ours.select(axis, 1);
        theirs = theirs.index_axis_move(Axis(axis), 1);
    }
    (ours, theirs)
}

/// What `write` leaves in a buffer that starts as zeros.
fn written<T: Cell>(len: usize, write: impl FnOnce(&mut [MaybeUninit<T>])) -> Vec<T> {
    let mut cells = vec![MaybeUninit::new(T::zeroed()); len];
    write(&mut cells);
    // SAFETY: every cell was given a value above.
    cells.into_iter().map(|cell| unsafe { cell.assume_init() }).collect()
}

fn check_copies<T: Cell>(value: impl Fn(usize) -> T) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (array, order, selected) = random_case(&mut random, &value);
        let (from, expected) = views(&array, &order, selected);
        let to = View::dense(0, from.shape().iter().copied());
        for isa in Isa::all() {
            let copied =
                written(to.count(), |target| copy(isa, array.as_slice().unwrap(), &from, target, &to, Writes::Cached));
            assert!(copied.iter().eq(expected.iter()), "{isa:?}, {:?} by {order:?}", array.shape());
        }
    }
}

#[test]
fn copies_match_ndarray() {
    check_copies(|n| (n % 251 + 1) as u8);
    check_copies(|n| n as u16 + 1);
    check_copies(|n| n as u32 + 1);
    check_copies(|n| n as u64 + 1);
}

fn check_streaming<T: Cell>(value: impl Fn(usize) -> T) {
    for (isa, run) in Isa::all().into_iter().flat_map(|isa| [512, 513, 575, 701].map(|run| (isa, run))) {
        let array = ArrayD::from_shape_vec(vec![5, 3, run], (0..15 * run).map(&value).collect()).unwrap();
        let (swapped, expected) = views(&array, &[1, 0, 2], None);
        let (source, to) = (array.as_slice().unwrap(), View::dense(0, [3, 5, run]));
        assert!(
            written(to.count(), |target| copy(isa, source, &swapped, target, &to, Writes::Streamed))
                .iter()
                .eq(expected.iter())
        );

        let mut middle = to;
        middle.narrow(1, 1, 3);
        let filled = written(to.count(), |target| {
            copy(isa, source, &repeated(7, middle.shape()), target, &middle, Writes::Streamed)
        });
        let expected =
            (0..to.count()).map(|cell| if (1..4).contains(&(cell / run % 5)) { value(7) } else { T::zeroed() });
        assert!(filled.into_iter().eq(expected));
    }
}

#[test]
fn streamed_runs_start_and_end_anywhere_in_a_line() {
    check_streaming(|n| (n % 251 + 1) as u8);
    check_streaming(|n| n as u32 + 1);
    check_streaming(|n| n as u64 + 1);
}

#[test]
#[should_panic(expected = "outside its buffer")]
fn a_view_past_its_buffer_is_never_read() {
    written(4, |target| {
        copy(Isa::best(), &[0u8; 4], &View::dense(1, [4]), target, &View::dense(0, [4]), Writes::Cached)
    });
}

fn converted<S: Cell, T: Cell>(
    isa: Isa,
    (from, to): (DType, DType),
    cells: &[S],
    rounding: Rounding,
) -> Result<Vec<T>, usize> {
    let mut target = vec![T::default(); cells.len()];
    let bytes = bytemuck::cast_slice_mut(&mut target);
    convert(&Pacer::new(isa), (from, bytemuck::cast_slice(cells)), (to, bytes), rounding).map(|()| target)
}

#[test]
fn conversions_report_the_first_value_that_does_not_fit() {
    use DType::*;
    use Rounding::*;
    for isa in Isa::all() {
        let ramp: Vec<_> = (0..1500).map(|n| n - 700).collect();
        assert_eq!(converted(isa, (Int32, Float32), &ramp, Allowed), Ok(ramp.iter().map(|&n| n as f32).collect()));
        assert_eq!(
            converted::<i32, i8>(isa, (Int32, Int8), &[vec![-128; 600], vec![127, 128]].concat(), Allowed),
            Err(601)
        );
        assert_eq!(converted(isa, (Float64, UInt8), &[-0.9, 255.9], Allowed), Ok(vec![0u8, 255]));
        assert_eq!(converted::<f64, u8>(isa, (Float64, UInt8), &[1.0, 1.5], Refused), Err(1));
        assert_eq!(converted::<f32, i32>(isa, (Float32, Int32), &[0.0, f32::NAN], Allowed), Err(1));
        assert_eq!(converted::<f64, i64>(isa, (Float64, Int64), &[-(2f64.powi(63)), 2f64.powi(63)], Allowed), Err(1));
        assert_eq!(converted::<u64, i64>(isa, (UInt64, Int64), &[i64::MAX as u64, 1 << 63], Allowed), Err(1));
        assert_eq!(converted::<f64, f32>(isa, (Float64, Float32), &[f64::INFINITY, 1e39], Allowed), Err(1));
        assert_eq!(converted::<i32, f16>(isa, (Int32, Float16), &[65519, 65520], Allowed), Err(1));
        assert_eq!(converted(isa, (Float32, Bool), &[0.0, -0.0, 0.5, f32::NAN], Allowed), Ok(vec![0u8, 0, 1, 1]));
    }
}

#[test]
fn halves_convert_as_the_half_crate_does_in_software() {
    // One short, so that some are left after the last whole vector.
    let halves: Vec<_> = (1..=u16::MAX).map(f16::from_bits).collect();
    let ties = halves.windows(2).map(|pair| f32::midpoint(pair[0].to_f32_const(), pair[1].to_f32_const()));
    let floats: Vec<_> = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]).chain([65520.0, -1e9]).collect();
    let same = |ours: f32, theirs: f32| ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan();
    for isa in Isa::all() {
        let wide: Vec<f32> = converted(isa, (DType::Float16, DType::Float32), &halves, Rounding::Allowed).unwrap();
        assert!(wide.iter().zip(&halves).all(|(&wide, half)| same(wide, half.to_f32_const())), "{isa:?}");
        let narrow: Vec<f16> =
            converted(isa, (DType::Float32, DType::Float16), &floats, Rounding::Overflowing).unwrap();
        let is_nearest =
            |(half, &float): (&f16, &f32)| same(half.to_f32_const(), f16::from_f32_const(float).to_f32_const());
        assert!(narrow.iter().zip(&floats).all(is_nearest), "{isa:?}");
        let past = [[f32::INFINITY, f32::NAN, 65519.0].repeat(7), vec![-65520.0]].concat();
        assert_eq!(converted::<f32, f16>(isa, (DType::Float32, DType::Float16), &past, Rounding::Allowed), Err(21));
    }
}

#[test]
fn a_double_just_past_a_tie_rounds_to_the_nearer_half() {
    let tie = 1.0 + 2f64.powi(-11);
    assert_eq!(
        [tie - 1e-12, tie, tie + 1e-12].map(|value| half::f16::from_f32_const(rounded_to_odd(value)).to_f64()),
        [1.0, 1.0, 1.0 + 2f64.powi(-10)]
    );
}

/// The totals of `terms` along their middle axis, as `dtype`. The first line goes in on its own if `split`.
fn folded<T: Cell>(isa: Isa, total: Total, terms: &Array3<f32>, split: bool, dtype: DType) -> Vec<T> {
    let (reducer, pacer, (outer, count, inner)) = (total.reducer(DType::Float32).0, Pacer::new(isa), terms.dim());
    let (mut totals, mut results) = (Tile::default(), vec![T::default(); outer * inner]);
    let totals = totals.resized(outer * inner * reducer.width());
    let first = if split { 1 } else { count };
    let (head, tail) = terms.view().split_at(Axis(1), first);
    let [head, tail] = [head, tail].map(|part| part.iter().copied().collect::<Vec<_>>());
    reducer.start_with(&pacer, bytemuck::cast_slice(&head), [outer, first, inner], totals);
    reducer.add(&pacer, bytemuck::cast_slice(&tail), [outer, count - first, inner], first, totals, 0);
    assert!(reducer.finish(isa, totals, 1.0, dtype, bytemuck::cast_slice_mut(&mut results)));
    results
}

#[test]
fn folds_match_ndarray() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..400 {
        let shape = [0; 3].map(|_| [1, 1, 2, 3, 5, 8, 9, 17, 31, 33, 70, 300][random.usize(..12)]);
        if shape.iter().product::<usize>() > 50_000 {
            continue;
        }
        // Whole numbers this small add exactly in any order, and often tie.
        let (terms, split) = (Array3::from_shape_simple_fn(shape, || f32::from(random.i8(..))), random.bool());
        let most = terms.fold_axis(Axis(1), f32::MIN, |most, &term| most.max(term));
        let first_most = terms.map_axis(Axis(1), |run| {
            (0..run.len()).find(|&at| run.iter().all(|&other| other <= run[at])).unwrap() as i64
        });
        for isa in Isa::all() {
            let floats = |total| folded::<f32>(isa, total, &terms, split, DType::Float32);
            assert!(floats(Total::Sum).iter().eq(&terms.sum_axis(Axis(1))), "{isa:?}, {shape:?}");
            assert!(floats(Total::Max).iter().eq(&most), "{isa:?}, {shape:?}");
            let positions = folded::<i64>(isa, Total::ArgMax, &terms, split, DType::Int64);
            assert!(positions.iter().eq(&first_most), "{isa:?}, {shape:?}");
            let positions = folded::<i64>(isa, Total::ArgMin, &-&terms, split, DType::Int64);
            assert!(positions.iter().eq(&first_most), "{isa:?}, {shape:?}");
        }
    }
}

/// The total of one run.
fn total_of<S: Cell, T: Cell>(isa: Isa, total: Total, (terms, dtype): (DType, DType), run: &[S]) -> Option<T> {
    let (reducer, mut totals, mut result) = (total.reducer(terms).0, Tile::default(), [T::default()]);
    let totals = totals.resized(reducer.width());
    reducer.start_with(&Pacer::new(isa), bytemuck::cast_slice(run), [1, run.len(), 1], totals);
    reducer.finish(isa, totals, 1.0, dtype, bytemuck::cast_slice_mut(&mut result)).then_some(result[0])
}

#[test]
fn a_run_has_its_extreme_or_its_first_nan_anywhere() {
    let (floats, positions) = ((DType::Float32, DType::Float32), (DType::Float32, DType::Int64));
    for (isa, len) in Isa::all().into_iter().flat_map(|isa| [32, 33, 63, 100, 301].map(|len| (isa, len))) {
        for at in 0..len {
            let mut run = vec![f32::NEG_INFINITY; len];
            run[at] = f32::INFINITY;
            assert_eq!(total_of(isa, Total::Max, floats, &run), Some(f32::INFINITY));
            assert_eq!(total_of(isa, Total::ArgMax, positions, &run), Some(at as i64));
            run[at] = f32::NAN;
            run[at + 1..].iter_mut().step_by(9).for_each(|later| *later = -f32::NAN);
            for (extreme, position) in [(Total::Min, Total::ArgMin), (Total::Max, Total::ArgMax)] {
                assert!(total_of::<_, f32>(isa, extreme, floats, &run).unwrap().is_nan(), "{isa:?}, {at} of {len}");
                assert_eq!(total_of(isa, position, positions, &run), Some(at as i64));
            }
        }
    }
}

#[test]
fn a_run_adds_up_without_loss() {
    use DType::*;
    for (isa, len) in Isa::all().into_iter().flat_map(|isa| [32, 45, 1001].map(|len| (isa, len))) {
        let ends = [vec![i64::MAX; len], vec![i64::MIN; len], vec![7]].concat();
        assert_eq!(total_of(isa, Total::Sum, (Int64, Int64), &ends), Some(7 - len as i64));
        assert_eq!(total_of::<_, i64>(isa, Total::Sum, (Int64, Int64), &ends[..len]), None);
        assert_eq!(total_of(isa, Total::Sum, (UInt64, UInt64), &vec![1u64 << 53; len]), Some((len as u64) << 53));
        assert_eq!(total_of(isa, Total::Sum, (UInt8, UInt64), &vec![u8::MAX; len]), Some(255 * len as u64));
        let cancelling = [vec![1e100], vec![1.0; len], vec![-1e100]].concat();
        assert_eq!(total_of(isa, Total::Sum, (Float64, Float64), &cancelling), Some(len as f64));
        let far: Vec<_> = (0..len).map(|at| 1e15 + at as f64).collect();
        assert_eq!(total_of(isa, Total::Variance, (Float64, Float64), &far), Some((len * (len + 1)) as f64 / 12.0));
    }
}

#[test]
fn segments_match_ndarray() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let (lines, inner, longest) = (random.usize(1..3), SIZES[random.usize(1..SIZES.len())], random.u32(1..90));
        let mut starts = vec![random.u32(..3)];
        (0..random.usize(1..9)).for_each(|at| starts.push(starts[at] + random.u32(..longest)));
        let shape = [starts[starts.len() - 1] as usize * lines, inner];
        let terms = Array2::from_shape_simple_fn(shape, || f32::from(random.i8(..)));
        let segments = starts.windows(2).map(|pair| pair[0] as usize * lines..pair[1] as usize * lines);
        let sums: Vec<_> = segments.flat_map(|lines| terms.slice(ndarray::s![lines, ..]).sum_axis(Axis(0))).collect();
        for isa in Isa::all() {
            let (reducer, mut totals) = (Total::Sum.reducer(DType::Float32).0, vec![f64::NAN; sums.len()]);
            let (terms, bytes) =
                (bytemuck::cast_slice(terms.as_slice().unwrap()), bytemuck::cast_slice_mut(&mut totals));
            reducer.start_with_segments(&Pacer::new(isa), terms, &starts, [lines, inner], bytes);
            assert!(totals.iter().map(|&total| total as f32).eq(sums.iter().copied()), "{isa:?}, {starts:?}, {inner}");
        }
    }
}

#[test]
fn products_match_ndarray() {
    let mut random = fastrand::Rng::with_seed(3);
    for [m, k, n] in [[1, 1, 1], [5, 7, 3], [6, 16, 64], [13, 1031, 70], [7, 900, 300]] {
        let mut matrix = |shape| Array2::from_shape_simple_fn(shape, || f32::from(random.i8(-9..9)));
        let (a, b) = (matrix([m, k]), matrix([n, k]));
        let mut transposed = View::dense(0, [n, k]);
        transposed.permute(0, &[1, 0]);
        for isa in Isa::all() {
            let product = written(m * n, |out| {
                let (a, b) = ((a.as_slice().unwrap(), View::dense(0, [m, k])), (b.as_slice().unwrap(), transposed));
                multiply::<f32>(isa, a, b, (out, View::dense(0, [m, n])), &mut Tile::default()).unwrap();
            });
            assert!(product.iter().eq(&a.dot(&b.t())), "{isa:?}, {m} x {k} x {n}");
        }
    }
}
