-- For each hook, how alike the mean activations are of the prompts that the model gets right and of the others.
CREATE EXTERNAL TABLE store STORED AS TENSORS LOCATION 'tests/data/gpt2';

SELECT acts.name AS hook, tensor_cosine(
    tensor_mean_agg(acts.value) FILTER (WHERE correct),
    tensor_mean_agg(acts.value) FILTER (WHERE NOT correct)
  ) AS cosine
FROM (SELECT correct, unnest(field_rows(mlp_acts)) AS acts FROM unbatch(store, 'prompt'))
GROUP BY 1
ORDER BY 1;
