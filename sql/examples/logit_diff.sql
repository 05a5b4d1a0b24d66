-- How far the model prefers the right name to the wrong one, at the last position: on average, and for each prompt.
-- `tensor_gather` matches `prompt` by name, so each prompt gets the logit of its own label.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2' OPTIONS (row_index 'n');

WITH diffs AS (
  SELECT n, tensor_gather(final, 'vocab', labels) - tensor_gather(final, 'vocab', foils) AS diff
  FROM (SELECT *, tensor_select(logits, 'pos', -1) AS final FROM store)
)
SELECT tensor_mean_agg(diff, 'prompt') AS mean, tensor_stack_agg(diff ORDER BY n) AS diffs FROM diffs;
