//! One core's speed at the core's expressions, on batches in cache and on a stream of them from memory.
//!
//! `cargo bench -p tensql-core [-- name]`. The rate is of the bytes read.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int64Array};
use divan::Bencher;
use divan::counter::BytesCount;
use tensql_core::Result;
use tensql_core::column::{Extents, Move, Stored, Tensors};
use tensql_core::eval::{self, Fit, Lazy, Picks, Statistic};
use tensql_core::kernels::{Function, Isa};
use tensql_core::types::DType;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Megabytes of `float32` in all, and in each batch.
const SIZES: [[usize; 2]; 2] = [[1, 1], [256, 4]];

fn main() {
    divan::Divan::default().sample_count(15).config_with_args().main();
}

fn tensors(values: ArrayRef, shape: &[usize]) -> Tensors {
    let len = values.len() / shape.iter().product::<usize>();
    Tensors::load(Stored { values, len, nulls: None, extents: Extents::Uniform(shape.to_vec()) }).unwrap()
}

fn random(rows: usize, shape: &[usize], dtype: DType) -> Lazy {
    let mut random = fastrand::Rng::with_seed(0);
    let values = (0..rows * shape.iter().product::<usize>()).map(|_| random.f32() * 16.0);
    let floats = Lazy::from(tensors(Arc::new(Float32Array::from_iter_values(values)), shape));
    floats.to(dtype).computed().unwrap().into()
}

fn measure(bencher: Bencher, megabytes: usize, dtype: DType, shape: &[usize], job: impl Fn(Lazy) -> Result<Lazy>) {
    let [all, each] = SIZES[usize::from(megabytes > 1)];
    let count = shape.iter().product::<usize>();
    let rows = ((each << 18) / count).max(1);
    let batches: Vec<_> = (0..((all << 18) / (rows * count)).max(1)).map(|_| random(rows, shape, dtype)).collect();
    let bytes = BytesCount::new(batches.len() * rows * count * dtype.width());
    let run = |batch: &Lazy| job(batch.clone()).unwrap().finished().unwrap();
    bencher.counter(bytes).bench_local(|| batches.iter().map(run).collect::<Vec<_>>());
}

macro_rules! benches {
    ($($name:ident($dtype:ident $shape:expr) = $job:expr;)*) => {$(
        #[divan::bench(args = SIZES.map(|[all, _]| all))]
        fn $name(bencher: Bencher, megabytes: usize) {
            measure(bencher, megabytes, DType::$dtype, &$shape, $job);
        }
    )*};
}

fn reduce(statistic: Statistic, axis: usize) -> impl Fn(Lazy) -> Result<Lazy> {
    move |x| statistic.of(x, &[axis], None, "")
}

/// Less one constant and over another, both along the last axis.
fn standardise(size: usize) -> impl Fn(Lazy) -> Result<Lazy> {
    let constant = random(1, &[size], DType::Float32);
    move |x| {
        let constant = constant.clone().inserted(0..x.rank() - 1);
        x.to(DType::Float32).zip(Function::Sub, constant.clone())?.zip(Function::Div, constant)
    }
}

fn take_last(indices: &[i64]) -> impl Fn(Lazy) -> Result<Lazy> + use<> {
    let list = tensors(Arc::new(Int64Array::from(indices.to_vec())), &[indices.len()]);
    move |x| {
        let axis = x.rank() - 1;
        let picks = Arc::new(Picks { axis, added: 1, fit: Fit::default(), dim: String::new(), from_end: true });
        x.pick(&picks, (0..axis).fold(list.clone(), |list, axis| list.moved(Move::Insert(axis))))
    }
}

/// The limit: a plain loop that only reads.
fn read(x: Lazy) -> Result<Lazy> {
    let cells = x.lead().cells::<u32>();
    divan::black_box(Isa::best().run(
        #[inline(always)]
        || cells.iter().fold(0, |all, cell| all ^ cell),
    ));
    Ok(x)
}

benches! {
    a_plain_read(Float32 [1024]) = read;
    add(Float32 [1024]) = |x| x.zip_number(Function::Add, 1.0);
    add_integers(Int32 [1024]) = |x| x.zip_number(Function::Add, 1.0);
    exp(Float32 [1024]) = |x| Ok(x.map(Function::Exp));
    log(Float32 [1024]) = |x| Ok(x.map(Function::Log));
    tanh(Float32 [1024]) = |x| Ok(x.map(Function::Tanh));
    to_half(Float32 [1024]) = |x| Ok(x.to(DType::Float16));
    add_transposed(Float32 [512, 512]) = |x| x.clone().zip(Function::Add, x.moved(Move::Permute(vec![1, 0])));
    sum_along(Float32 [768]) = reduce(Statistic::Sum, 0);
    sum_along_3(Float32 [3]) = reduce(Statistic::Sum, 0);
    sum_across(Float32 [32, 8192]) = reduce(Statistic::Sum, 0);
    sum_bytes(UInt8 [8192]) = reduce(Statistic::Sum, 0);
    sum_integers(Int64 [8192]) = reduce(Statistic::Sum, 0);
    sum_doubles(Float64 [8192]) = reduce(Statistic::Sum, 0);
    mean_small(Float32 [4, 8]) = reduce(Statistic::Mean, 0);
    mean_small_odd(Float32 [5, 3]) = reduce(Statistic::Mean, 0);
    max_along(Float32 [8192]) = reduce(Statistic::Max, 0);
    max_across(Float32 [32, 8192]) = reduce(Statistic::Max, 0);
    argmax(Float32 [8192]) = reduce(Statistic::ArgMax, 0);
    std(Float32 [768]) = reduce(Statistic::Std, 0);
    logsumexp(Float32 [50257]) = reduce(Statistic::LogSumExp, 0);
    count_above(Float32 [128, 8192]) = |x| reduce(Statistic::Sum, 0)(x.number(8.0).zip(Function::Lt, x)?);
    softmax(Float32 [1024]) = |x| eval::softmax(x, 0);
    top_k(Float32 [8192]) = |x| eval::top_k(x, 0, 32, "").map(|[values, _]| values);
    take_and_mean(Float32 [8, 12288, 16]) = {
        let (take, scale) = (take_last(&[0, 2, 3, 7, 11, 14]), standardise(6));
        move |x| reduce(Statistic::Mean, 0)(scale(take(x)?)?)
    };
    take_and_mean_odd(Float32 [7, 47053, 5]) = {
        let (take, scale) = (take_last(&[0, 1, 4]), standardise(3));
        move |x| reduce(Statistic::Mean, 0)(scale(take(x)?)?)
    };
    planes(UInt8 [50176, 3]) = {
        let scale = standardise(3);
        move |x| Ok(scale(x)?.moved(Move::Permute(vec![1, 0])))
    };
    matrix_product(Float32 [768]) = {
        let matrix = random(1, &[768, 1024], DType::Float32).moved(Move::Permute(vec![1, 0]));
        move |x| eval::contract(x.inserted([0]), matrix.clone(), 1, &Fit::default())
    };
}
