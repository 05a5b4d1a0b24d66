//! Padded batches as `ndarray` views.

use arrow::array::AsArray;
use futures::TryStreamExt;
use ndarray::array;
use tensql::{Batch, BatchOptions, error_message};

use crate::support::context;

const ROWS: &str = "SELECT id, 'row ' || id AS name, tensor(x, ['pos']) AS x, {first: x[1]} AS s
    FROM (VALUES (0, [1, 2, 3]), (1, [4]), (2, [5, 6]), (3, [7]), (4, [8, 9])) t(id, x)";

async fn batches(options: &BatchOptions) -> datafusion::error::Result<Vec<Batch>> {
    tensql::batches(context().sql(ROWS).await?, options).await?.try_collect().await
}

fn ids(batches: &[Batch]) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch.array::<i64>("id").unwrap().into_iter().copied()).collect()
}

#[tokio::test]
async fn rows_are_padded_and_masked() {
    let mut options = BatchOptions::new(3);
    (options.pad_value, options.pad_left, options.masks) = (Some((-1).into()), true, true);
    let [first, second] = &batches(&options).await.unwrap()[..] else { panic!("five rows make two batches") };
    assert!(first.names().eq(["id", "name", "x", "x_mask", "s.first"]));
    assert_eq!(first.array::<i64>("x").unwrap(), array![[1, 2, 3], [-1, -1, 4], [-1, 5, 6]].into_dyn());
    assert_eq!(second.array::<bool>("x_mask").unwrap(), array![[false, true], [true, true]].into_dyn());
    assert_eq!(second.array::<i64>("s.first").unwrap(), array![7, 8].into_dyn());
    let names = arrow::compute::cast(second.values("name").unwrap(), &arrow::datatypes::DataType::Utf8).unwrap();
    assert!(names.as_string::<i32>().iter().flatten().eq(["row 3", "row 4"]));
    assert_eq!(error_message(&first.array::<f32>("x").unwrap_err()), "column 'x' has elements of int64, not float32");
}

#[tokio::test]
async fn shuffled_shards_have_each_row_once() {
    let (mut options, mut all) = (BatchOptions::new(2), Vec::new());
    options.seed = Some(7);
    for rank in 0..2 {
        options.shard = (rank, 2);
        let own = ids(&batches(&options).await.unwrap());
        assert_eq!(own, ids(&batches(&options).await.unwrap()));
        all.extend(own);
    }
    all.sort_unstable();
    assert_eq!(all, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn bad_options_are_named() {
    assert!(error_message(&batches(&BatchOptions::new(0)).await.unwrap_err()).contains("size"));
    let mut options = BatchOptions::new(2);
    options.shard = (2, 2);
    assert!(error_message(&batches(&options).await.unwrap_err()).contains("shard"));
    (options.shard, options.pad_value) = ((0, 1), Some(0.5.into()));
    assert!(error_message(&batches(&options).await.unwrap_err()).contains("pad_value"));
}

#[tokio::test]
async fn a_pass_goes_on_from_a_position_that_was_saved_as_text() {
    let mut options = BatchOptions::new(2);
    (options.seed, options.epoch) = (Some(7), 3);
    let whole = batches(&options).await.unwrap();
    assert_eq!(tensql::count_batches(context().sql(ROWS).await.unwrap(), &options).await.unwrap(), 3);
    options.resume = Some(whole[0].position().to_string().parse().unwrap());
    assert_eq!(ids(&batches(&options).await.unwrap()), ids(&whole[1..]));
}

#[tokio::test]
async fn ranks_get_equally_many_batches() {
    let mut options = BatchOptions::new(2);
    for (rank, expected) in [vec![vec![0, 1], vec![2]], vec![vec![3], vec![4]]].into_iter().enumerate() {
        options.shard = (rank, 2);
        assert_eq!(Vec::from_iter(batches(&options).await.unwrap().chunks(1).map(ids)), expected);
    }
}

#[tokio::test]
async fn packed_rows_are_numbered_in_each_sample() {
    let mut options = BatchOptions::new(8);
    options.pack = Some(("pos".to_owned(), 4));
    let frame = context().sql(&format!("SELECT x FROM ({ROWS})")).await.unwrap();
    let packed: Vec<Batch> = tensql::batches(frame, &options).await.unwrap().try_collect().await.unwrap();
    assert_eq!(packed[0].array::<i64>("x").unwrap(), array![[1, 2, 3, 4], [5, 6, 7, 8], [9, 0, 0, 0]].into_dyn());
    let segments = array![[1, 1, 1, 2], [1, 1, 2, 3], [1, 0, 0, 0]];
    assert_eq!(packed[0].array::<i64>("x_segments").unwrap(), segments.into_dyn());
}
