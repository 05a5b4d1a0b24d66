//! Columns as `ndarray` views, and row closures.

use arrow::array::AsArray;
use arrow::datatypes::Float32Type;
use ndarray::{Array, Array1, ArrayViewD, Axis, arr0, array, s};
use tensql::{TensorArray, TensorType, error_message};

use crate::support::{context, failure, query};

fn parse(notation: &str) -> TensorType {
    notation.parse().unwrap()
}

#[test]
fn an_array_goes_to_arrow_and_back_without_a_copy() {
    let original = Array::range(0f32, 24.0, 1.0).into_shape_with_order((2, 3, 4)).unwrap();
    let (expected, address) = (original.clone().into_dyn(), original.as_ptr());
    let (field, array) = TensorArray::from_ndarray(original, &["y", "x"]).unwrap().to_arrow("grid").unwrap();
    assert_eq!(field.extension_type_metadata(), Some(r#"{"shape":[3,4],"dim_names":["y","x"]}"#));
    assert_eq!(array.as_fixed_size_list().values().as_primitive::<Float32Type>().values().as_ptr(), address);

    let column = TensorArray::new(&field, &array).unwrap();
    assert_eq!((column.view::<f32>().unwrap(), column.view::<f32>().unwrap().as_ptr()), (expected.view(), address));
    let second = TensorArray::new(&field, &array.slice(1, 1)).unwrap();
    assert_eq!(second.row::<f32>(0).unwrap().unwrap(), expected.index_axis(Axis(0), 1));
    assert_eq!(
        error_message(&column.view::<f64>().unwrap_err()),
        "float32[y=3, x=4] does not have elements of float64"
    );
}

#[test]
fn arrays_that_are_not_row_major_keep_their_values() {
    let whole = Array::from_iter(0..24i16).into_shape_with_order((4, 3, 2)).unwrap();
    for array in [
        whole.clone().reversed_axes(),
        whole.clone().slice_move(s![1..3, .., ..]),
        whole.slice_move(s![..;-1, ..0, ..]),
    ] {
        assert_eq!(TensorArray::from_ndarray(array.clone(), &[]).unwrap().view::<i16>().unwrap(), array.into_dyn());
    }
}

#[test]
fn a_permuted_column_is_viewed_in_its_logical_order() {
    let stored = array![[[1u8, 2, 3], [4, 5, 6]]];
    let (mut field, array) = TensorArray::from_ndarray(stored.clone(), &[]).unwrap().to_arrow("x").unwrap();
    field.metadata_mut().insert("ARROW:extension:metadata".into(), r#"{"shape":[2,3],"permutation":[1,0]}"#.into());
    assert_eq!(
        TensorArray::new(&field, &array).unwrap().view::<u8>().unwrap(),
        stored.permuted_axes([0, 2, 1]).into_dyn()
    );
}

#[test]
fn closures_map_rows_of_any_shape_and_skip_nulls() {
    let column = TensorArray::from_rows(
        &parse("bool[pos=?]"),
        [Some(array![true, false, true]), None, Some(array![]), Some(array![true])],
    )
    .unwrap();
    assert!(error_message(&column.view::<bool>().unwrap_err()).contains("read them one by one"));

    let counted = |row: ArrayViewD<bool>, index| arr0((10 * index + row.iter().filter(|&&set| set).count()) as u32);
    let counts = column.map_rows_with_indices(&parse("uint32[]"), counted).unwrap().to_arrow("n").unwrap().1;
    assert_eq!(counts.as_ref(), &arrow::array::UInt32Array::from(vec![Some(2), None, Some(20), Some(31)]));

    let wrong = column.map_rows(&parse("bool[2]"), |row: ArrayViewD<bool>| row.to_owned()).unwrap_err();
    assert_eq!(error_message(&wrong), "a row of shape [3] disagrees with its type, bool[2]");
}

#[tokio::test]
async fn closures_become_sql_functions() {
    let context = context();
    context.register_udf(tensql::map_rows("first_row", parse("int64[x=?]"), |row: ArrayViewD<i64>| {
        row.index_axis(Axis(0), 0).to_owned()
    }));
    context.register_udf(tensql::map_rows_with_indices("shift", parse("int64[?]"), |row: ArrayViewD<i64>, by| {
        Array1::from_iter(row.iter().map(|x| x + by))
    }));
    let table = "FROM (VALUES (10, [[1, 2], [3, 4]]), (20, NULL), (30, [[5, 6, 7]])) t(id, x) ORDER BY id";
    assert_eq!(
        query(
            &context,
            &format!("SELECT first_row(tensor_swap(x, 0, 1)), tensor_sum(first_row(x), 'x'), shift(x, id) {table}")
        )
        .await,
        [
            "int64[x=2] [1, 3] | 3 | int64[4] [11, 12, 13, 14]",
            "NULL | NULL | NULL",
            "int64[x=1] [5] | 18 | int64[3] [35, 36, 37]"
        ]
    );
    assert!(
        failure(&context, "SELECT first_row(tensor([0.5]))")
            .await
            .contains("first_row takes a tensor of int64, not float64[1]")
    );
}
