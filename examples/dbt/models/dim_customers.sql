SELECT version_id AS customer_key, id AS customer_id, tier, valid_from, coalesce(valid_to, '9999-12-31') AS valid_to
FROM {{ source('annals', 'customers') }}
UNION ALL
SELECT -1, NULL, 'unknown', NULL, NULL
