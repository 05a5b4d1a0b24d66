-- The shape of each row's logits. They are stored as [pos, prompt, vocab], because only the first size may differ
-- by row in a datasets folder; `dyn_dim: 1` in the store's col_cfg.yaml swaps them back to [prompt, pos, vocab].
SELECT tensor_dims(logits) AS dims, tensor_shape(logits) AS shape
FROM read_tensors('tests/data/gpt2');
