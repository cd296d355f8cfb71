//! Keeps a published table writable.
//!
//! Postgres fails every UPDATE and DELETE of a published table that has no replica identity, or one with a column that
//! it cannot publish. A later statement can bring that about: dropping the key, adding a partition, adding a virtual
//! column. So an event trigger gives such a table the identity FULL or, where that cannot help, unpublishes it.

use super::dialect::descendants;
use super::triggers::dollar_quoted;

/// A condition on the table `c` in `pg_class`: it has an index that serves as its replica identity.
const HAS_IDENTITY_INDEX: &str = "EXISTS (
    SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
       AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident ELSE false END)";

/// The statements that set up the guard of a publication, with its function in `schema`, which is quoted.
pub(super) fn creation(publication: &str, schema: &str) -> String {
    let members = format!(
        "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{publication}'"
    );
    let body = format!(
        r#"
DECLARE
  unfit record;
BEGIN
  LOOP
    SELECT root::regclass AS root, relid::regclass AS leaf, is_virtual INTO unfit
    FROM {} JOIN pg_class c ON c.oid = relid,
         LATERAL (SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attgenerated = 'v' AND NOT attisdropped)) v(is_virtual)
    WHERE relkind = 'r' AND relpersistence = 'p' AND (relid = root OR relispartition)
      AND (relreplident <> 'f' OR is_virtual) AND NOT {HAS_IDENTITY_INDEX}
    LIMIT 1;
    EXIT WHEN NOT FOUND;
    IF unfit.is_virtual THEN
      EXECUTE format('ALTER PUBLICATION %I DROP TABLE %s', '{publication}', unfit.root);
      RAISE WARNING 'annals no longer captures %, which could not be updated while it is published', unfit.root;
    ELSE
      EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', unfit.leaf);
      RAISE NOTICE 'annals has given % REPLICA IDENTITY FULL, since it is published and has no key', unfit.leaf;
    END IF;
  END LOOP;
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'annals could not check its published tables: %', SQLERRM;
END
"#,
        descendants(&members)
    );
    format!(
        "CREATE OR REPLACE FUNCTION {schema}.\"{publication}\"() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER \
         SET search_path = pg_catalog, pg_temp AS {};\n\
         CREATE EVENT TRIGGER \"{publication}\" ON ddl_command_end WHEN TAG IN ('ALTER TABLE', 'CREATE TABLE', 'DROP INDEX') \
         EXECUTE FUNCTION {schema}.\"{publication}\"()",
        dollar_quoted(&body)
    )
}

/// A query for the guard's function, if there is a guard.
pub(super) fn function_sql(publication: &str) -> String {
    format!("SELECT evtfoid::regprocedure FROM pg_event_trigger WHERE evtname = '{publication}'")
}
