//! The loops that keep floats in registers, against plain loops over `float64`.

use bytemuck::{cast_slice, cast_slice_mut};

use super::*;

const FLOATS: [DType; 3] = [DType::Float16, DType::Float32, DType::Float64];

/// Values that `dtype` holds exactly, in it.
fn stored(dtype: DType, values: &[f64]) -> Vec<u64> {
    let mut words = vec![0u64; values.len()];
    match dtype {
        DType::Float16 => cast_slice_mut(&mut words).iter_mut().zip(values).for_each(|(to, &v)| *to = f16::from_f64(v)),
        DType::BFloat16 => {
            cast_slice_mut(&mut words).iter_mut().zip(values).for_each(|(to, &v)| *to = half::bf16::from_f64(v))
        }
        DType::Float32 => cast_slice_mut(&mut words).iter_mut().zip(values).for_each(|(to, &v)| *to = v as f32),
        _ => cast_slice_mut(&mut words).copy_from_slice(values),
    }
    words
}

fn bytes(words: &[u64], dtype: DType) -> &[u8] {
    &cast_slice(words)[..words.len() * dtype.width()]
}

fn widened(dtype: DType, cells: &[u8]) -> Vec<f64> {
    match dtype {
        DType::Float16 => cast_slice::<_, f16>(cells).iter().map(|half| half.to_f64_const()).collect(),
        DType::Float32 => cast_slice::<_, f32>(cells).iter().map(|&single| single.into()).collect(),
        _ => cast_slice(cells).to_vec(),
    }
}

fn is_same(ours: f64, expected: f64) -> bool {
    ours == expected || ours.is_nan() && expected.is_nan()
}

fn totals_of((isa, in_one_stream): (Isa, bool), total: Total, floats: Floats, form: [usize; 3]) -> Vec<f64> {
    let wide = floats.dtype.of_mean();
    let (reducer, count) = (total.reducer(wide).0, form[0] * form[2]);
    let (mut totals, mut results) = (Tile::default(), vec![0u64; count]);
    let totals = totals.resized(count * reducer.width());
    reducer.start(totals);
    let mut pacer = Pacer::new(isa);
    pacer.prefers_one_stream = in_one_stream;
    floats.add(&pacer, total, form, totals, 0);
    assert!(reducer.finish(isa, totals, 1.0, wide, &mut cast_slice_mut(&mut results)[..count * wide.width()]));
    widened(wide, bytes(&results, wide))
}

#[test]
fn floats_fold_where_they_lie() {
    let mut random = fastrand::Rng::with_seed(5);
    for case in 0..400 {
        let (dtype, is_across) = (if case < 300 { FLOATS[case % 3] } else { DType::BFloat16 }, random.bool());
        let [outer, count, inner] = if is_across {
            if case % 5 < 2 {
                [random.usize(1..9), random.usize(1..150), random.usize(2..32)]
            } else {
                [random.usize(1..4), random.usize(1..20), random.usize(32..150)]
            }
        } else if case % 25 == 0 {
            [random.usize(8..20), random.usize(4096..4200), 1]
        } else {
            [random.usize(1..40), [random.usize(2..34), random.usize(2..300)][random.usize(..2)], 1]
        };
        let form = [outer, count, inner];
        // Whole numbers this small add and multiply exactly in any order.
        let mut numbers = |count| (0..count).map(|_| f64::from(random.i8(-9..10))).collect::<Vec<_>>();
        let (mut terms, each, run) = (numbers(outer * count * inner), numbers(outer * count * inner), numbers(count));
        let odd = random.usize(..terms.len());
        terms[odd] = [1.0, f64::NAN, f64::INFINITY][random.usize(..3)];
        let mask: Vec<_> = (0..outer * count).map(|_| u8::from(random.bool())).collect();
        // The first part's lines in another order, and then some that are only fetched.
        let mut picked: Vec<_> = (0..count).map(|line| line * inner).collect();
        random.shuffle(&mut picked);
        picked.extend((0..random.usize(..12)).map(|_| random.usize(..1 << 40)));
        let (cells, each_cells, run_cells) =
            (stored(dtype, &terms), stored(dtype, &each), stored(dtype.of_mean(), &run));

        let mut jobs = Vec::new();
        for total in [Total::Sum, Total::Squares, Total::Min, Total::Max] {
            jobs.push((total, Weights::None));
            jobs.extend(is_across.then_some((total, Weights::Mask(&mask))));
            jobs.extend((is_across && outer == 1).then_some((total, Weights::Picked(&picked))));
        }
        if !is_across {
            jobs.push((Total::Products, Weights::Each(bytes(&each_cells, dtype))));
            jobs.push((Total::Products, Weights::Run(bytes(&run_cells, dtype.of_mean()))));
        }
        jobs.retain(|(_, weights)| inner == 1 || inner >= 32 || matches!(weights, Weights::Mask(_)));
        for (total, weights) in jobs {
            let expected = |place: usize| {
                let lines = (place / inner * count..).take(count);
                let lines = lines.filter(|&line| !matches!(weights, Weights::Mask(_)) || mask[line] == 1);
                let terms = lines.map(|line| (line, terms[line * inner + place % inner]));
                let nan_or = |best: fn(f64, f64) -> f64| {
                    move |a: f64, (_, b): (usize, f64)| if a.is_nan() || b.is_nan() { f64::NAN } else { best(a, b) }
                };
                match (total, weights) {
                    (Total::Min, _) => terms.fold(f64::INFINITY, nan_or(f64::min)),
                    (Total::Max, _) => terms.fold(f64::NEG_INFINITY, nan_or(f64::max)),
                    (Total::Squares, _) => terms.map(|(_, term)| term * term).sum(),
                    (_, Weights::Each(_)) => terms.map(|(line, term)| term * each[line]).sum(),
                    (_, Weights::Run(_)) => terms.map(|(line, term)| term * run[line % count]).sum(),
                    _ => terms.map(|(_, term)| term).sum(),
                }
            };
            for isa in Isa::all() {
                let totals = totals_of(
                    (isa, case % 2 == 1),
                    total,
                    Floats { dtype, cells: bytes(&cells, dtype), weights },
                    form,
                );
                for (place, &ours) in totals.iter().enumerate() {
                    let expected = expected(place);
                    assert!(is_same(ours, expected), "{isa:?}, {total:?} of {dtype} {form:?}: {ours}, not {expected}");
                }
            }
        }
    }
}

#[test]
fn short_products_are_written_at_once() {
    let mut random = fastrand::Rng::with_seed(8);
    for (count, isa) in (2..32).flat_map(|count| Isa::all().into_iter().map(move |isa| (count, isa))) {
        let runs = random.usize(1..90);
        let [terms, weights] =
            [runs * count, count].map(|len| (0..len).map(|_| f32::from(random.i8(-2..3))).collect::<Vec<_>>());
        let floats =
            Floats { dtype: DType::Float32, cells: cast_slice(&terms), weights: Weights::Run(cast_slice(&weights)) };
        let mut ours = vec![f32::NAN; runs];
        assert!(floats.set_short_products(&Pacer::new(isa), count, cast_slice_mut(&mut ours)));
        for (run, ours) in terms.chunks(count).zip(ours) {
            let expected = run.iter().zip(&weights).fold(0f32, |sum, (term, weight)| sum + term * weight);
            assert_eq!(ours.to_bits(), expected.to_bits(), "{isa:?}, {run:?} by {weights:?}: {ours}");
        }
    }
}

/// What a machine makes of `x` and `y`, with the result `skip` elements after the start of a buffer.
fn machined(
    (isa, writes): (Isa, Writes),
    dtype: DType,
    [x, y]: [&[f64]; 2],
    skip: usize,
    program: impl Fn(&mut Machine, Operand),
) -> Vec<f64> {
    let mut machine = Machine::new(dtype);
    let working = machine.working();
    let (first, second) = (machine.tile(dtype), machine.tile(working));
    machine.load(first);
    program(&mut machine, second);
    let (x, y, mut out) = (stored(dtype, x), stored(working, y), vec![0u64; skip + x.len()]);
    let out = &mut cast_slice_mut::<_, u8>(&mut out)[skip * dtype.width()..][..x.len() * dtype.width()];
    // SAFETY: the machine writes only values, and the writes are finished before they are read.
    unsafe {
        let target = std::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), out.len());
        machine.run(&Pacer::new(isa), [bytes(&x, dtype), bytes(&y, working)].into_iter(), target, writes);
    }
    writes.finish();
    widened(dtype, out)
}

fn settings() -> impl Iterator<Item = (Isa, Writes)> {
    Isa::all().into_iter().flat_map(|isa| [Writes::Cached, Writes::Streamed].map(|writes| (isa, writes)))
}

#[test]
fn the_machine_writes_any_length_at_any_place() {
    let mut random = fastrand::Rng::with_seed(6);
    for case in 0..300 {
        let (dtype, len, skip) = (FLOATS[case % 3], random.usize(1..400), random.usize(..33));
        let [x, y] = [0; 2].map(|_| (0..len).map(|_| f64::from(random.i8(-9..10))).collect::<Vec<_>>());
        for setting in settings() {
            let ours = machined(setting, dtype, [&x, &y], skip, |machine, y| {
                machine.apply(Function::Mul, &[y]);
                let product = machine.keep();
                machine.apply(Function::Max, &[y]);
                machine.apply_after(Function::Sub, product);
                machine.round();
            });
            let expected = x.iter().zip(&y).map(|(x, &y)| x * y - (x * y).max(y));
            assert!(ours.into_iter().eq(expected), "{setting:?}, {len} of {dtype} after {skip}");
        }
    }
}

#[test]
fn the_machines_functions_match_the_standard_librarys() {
    use Function::*;
    let odd = [0.0, -0.0, 1.0, -1.0, 1e-30, 1e30, -1e30, 80.0, -80.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut random = fastrand::Rng::with_seed(7);
    let values: Vec<_> = (0..25).map(|_| random.f64() * 20.0 - 10.0).chain(odd).map(|v| f64::from(v as f32)).collect();
    let (x, y): (Vec<_>, Vec<_>) = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y))).unzip();
    type Plain = fn(f64, f64) -> f64;
    let cases: [(Function, usize, Plain); 18] = [
        (Add, 1, |x, y| x + y),
        (Sub, 1, |x, y| x - y),
        (Div, 1, |x, y| x / y),
        (Min, 1, |x, y| if x.is_nan() || x < y { x } else { y }),
        (Max, 1, |x, y| if x.is_nan() || x > y { x } else { y }),
        (FillNan, 1, |x, y| if x.is_nan() { y } else { x }),
        (Eq, 1, |x, y| (x == y).into()),
        (Ne, 1, |x, y| (x != y).into()),
        (Lt, 1, |x, y| (x < y).into()),
        (Le, 1, |x, y| (x <= y).into()),
        (Neg, 0, |x, _| -x),
        (Abs, 0, |x, _| x.abs()),
        (Cube, 0, |x, _| x * x * x),
        (Sqrt, 0, |x, _| x.sqrt()),
        (Exp, 0, |x, _| x.exp()),
        (Log, 0, |x, _| x.ln()),
        (Sigmoid, 0, |x, _| 1.0 / (1.0 + (-x).exp())),
        (Tanh, 0, |x, _| x.tanh()),
    ];
    for ((function, others, plain), setting) in cases.into_iter().flat_map(|case| settings().map(move |s| (case, s))) {
        for (dtype, epsilon) in [(DType::Float32, f32::EPSILON.into()), (DType::Float64, f64::EPSILON)] {
            let ours = machined(setting, dtype, [&x, &y], 0, |machine, y| machine.apply(function, &[y][..others]));
            for ((&x, &y), ours) in x.iter().zip(&y).zip(ours) {
                let expected = if dtype == DType::Float32 { f64::from(plain(x, y) as f32) } else { plain(x, y) };
                let is_near = expected.is_finite() && (ours - expected).abs() <= 4.0 * epsilon * expected.abs();
                assert!(is_near || is_same(ours, expected), "{setting:?}, {function:?} of {dtype} {x}, {y}: {ours}");
            }
        }
    }
}
