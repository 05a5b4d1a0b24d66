-- From gridded weather samples to one standardised, padded batch.
-- Each sample covers 2 x 3 points, for one or two time steps.
CREATE TABLE samples AS
SELECT id,
  tensor_label(tensor(wind, ['time', 'lat', 'lon', 'features']), 'features', ['u', 'v']) AS wind,
  tensor_label(tensor(heat, ['features', 'time', 'lat', 'lon']), 'features', ['t2m']) AS heat,
  tensor_label(tensor(sun, ['time', 'features']), 'features', ['sun']) AS sun
FROM (VALUES
  (1, [[[[1, -1], [2, -2], [3, -3]], [[4, -4], [5, -5], [6, -6]]]],
      [[[[271, 272, 273], [274, 275, 276]]]],
      [[0.25]]),
  (2, [[[[7, -7], [8, -8], [9, -9]], [[10, -10], [11, -11], [12, -12]]],
       [[[13, -13], [14, -14], [15, -15]], [[16, -16], [17, -17], [18, -18]]]],
      [[[[277, 278, 279], [280, 281, 282]], [[283, 284, 285], [286, 287, 288]]]],
      [[0.5], [0.75]])
) raw(id, wind, heat, sun);

WITH joined AS (
  -- `||` joins along the labelled dimension and matches the others by name, so `heat` may be in another order.
  -- The forcing `sun` has one value a time step, and is first repeated over the grid.
  SELECT id, wind || heat || tensor_expand_like(sun, wind) AS x FROM samples
), stats AS (
  -- One mean and deviation for each feature, over all samples, time steps and points.
  SELECT tensor_mean_agg(x, ['time', 'lat', 'lon']) AS mean, tensor_std_agg(x, ['time', 'lat', 'lon']) AS std
  FROM joined
), points AS (
  SELECT id, tensor_cast(tensor_flatten((x - mean) / std, ['lat', 'lon'], 'ngrid'), 'float32') AS x FROM joined, stats
), collated AS (
  -- The shorter sample is padded with zeros along `time`; the mask tells data from padding.
  SELECT tensor_collate(x, ['time'] ORDER BY id) AS inputs, tensor_collate_mask(x, 'time' ORDER BY id) AS mask
  FROM points
)
SELECT tensor_dims(inputs) AS dims, tensor_labels(inputs, 'features') AS features, inputs, mask FROM collated;
