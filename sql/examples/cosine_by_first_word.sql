-- The cosine similarities between the mean activations of three kinds of prompt, as a matrix.
-- `tensor_cosine` contracts the dimensions that both sides name, so renaming `kind` on one side gives every pair.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

WITH kinds AS (
  SELECT CASE split_part(prompts, ' ', 1) WHEN 'After' THEN 0 WHEN 'When' THEN 1 ELSE 2 END AS kind,
    tensor_mean_agg(mlp_acts['blocks.3.mlp.hook_post']) AS mean
  FROM unbatch(store, 'prompt')
  GROUP BY 1
)
SELECT tensor_cosine(means, tensor_rename(means, 'kind', 'other')) AS cosines
FROM (SELECT tensor_stack_agg(mean, 'kind' ORDER BY kind) AS means FROM kinds);
