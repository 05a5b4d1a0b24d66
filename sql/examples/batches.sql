-- Rows of one shape stack into one tensor, and rows of different shapes stay a list, as in Python's `frame[[2, 3]]`.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2' OPTIONS (row_index 'n');

SELECT
  tensor_shape(tensor_stack_agg(tokens ORDER BY n) FILTER (WHERE n IN (2, 3))) AS stacked,
  array_agg(tensor_shape(tokens) ORDER BY n) FILTER (WHERE n IN (0, 1)) AS list
FROM store;
