//! Reads `[access]`, and says which rows of a table are a tenant's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::setting::{Checked, Setting};
use super::{Followed, Input, Pipeline, RollupSource};

const HASH_PREFIX: &str = "sha256:";
const TENANT_LIMITS: Limits =
    Limits { seconds: Some(60), memory: Some(256 << 20), rows: Some(1_000_000), rate: Some(100), concurrent: Some(16) };
const LIMITS: Limits = Limits { seconds: Some(3600), memory: None, rows: None, rate: None, concurrent: None };

/// The rows whose `column` has this value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub column: String,
    pub value: String,
}

/// What one token's queries may take. `None` is no limit, or where there is a default, that default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// The longest that one query may take, waiting and sending included.
    #[arg(long)]
    pub seconds: Option<u64>,
    /// The most memory for one query, such as 256MiB.
    #[arg(long, value_name = "SIZE", value_parser = crate::size::parse)]
    pub memory: Option<u64>,
    /// The most rows in one answer.
    #[arg(long)]
    pub rows: Option<u64>,
    /// The most queries in a second.
    #[arg(long)]
    pub rate: Option<u64>,
    /// The most queries and subscriptions under way at once.
    #[arg(long)]
    pub concurrent: Option<u64>,
}

#[derive(Debug)]
pub struct AccessSettings {
    /// The name and the hash of each admin's token.
    pub admins: Vec<(Arc<str>, String)>,
    pub limits: Limits,
    pub tenant_limits: Limits,
}

impl Default for AccessSettings {
    fn default() -> Self {
        Self { admins: Vec::new(), limits: LIMITS, tenant_limits: TENANT_LIMITS }
    }
}

impl Limits {
    pub fn or(self, defaults: Self) -> Self {
        Self {
            seconds: self.seconds.or(defaults.seconds),
            memory: self.memory.or(defaults.memory),
            rows: self.rows.or(defaults.rows),
            rate: self.rate.or(defaults.rate),
            concurrent: self.concurrent.or(defaults.concurrent),
        }
    }

    pub fn has_zero(self) -> bool {
        [self.seconds, self.memory, self.rows, self.rate, self.concurrent].contains(&Some(0))
    }
}

pub fn read(setting: &Setting) -> Checked<AccessSettings> {
    let table = setting.table(&["admins", "limits", "tenant_limits"])?;
    let admins = table.optional("admins", Setting::entries)?.unwrap_or_default();
    Ok(AccessSettings {
        admins: admins.iter().map(admin).collect::<Checked<_>>()?,
        limits: table.optional("limits", limits)?.unwrap_or_default().or(LIMITS),
        tenant_limits: table.optional("tenant_limits", limits)?.unwrap_or_default().or(TENANT_LIMITS),
    })
}

fn admin(setting: &Setting) -> Checked<(Arc<str>, String)> {
    let is_hash = |digits: &&str| digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    match setting.text()?.strip_prefix(HASH_PREFIX).filter(is_hash) {
        Some(hash) => Ok((setting.name.into(), hash.to_ascii_lowercase())),
        // The line may hold the token itself.
        None => Err(setting.secret_fault(format!(
            "the admin `{}` needs the hash of a token, \"{HASH_PREFIX}\" and 64 hex digits: `trueup token first` makes one",
            setting.name
        ))),
    }
}

fn limits(setting: &Setting) -> Checked<Limits> {
    let table = setting.table(&["seconds", "memory", "rows", "rate", "concurrent"])?;
    let count = |setting: &Setting| {
        let count = setting.scalar().ok().and_then(|text| text.parse().ok()).filter(|&count: &u64| count > 0);
        count.ok_or_else(|| setting.fault(format!("`{}` must be a whole number above zero", setting.name)))
    };
    let size = |setting: &Setting| crate::size::parse(&setting.scalar()?).map_err(|why| setting.fault(why));
    Ok(Limits {
        seconds: table.optional("seconds", count)?,
        memory: table.optional("memory", size)?,
        rows: table.optional("rows", count)?,
        rate: table.optional("rate", count)?,
        concurrent: table.optional("concurrent", count)?,
    })
}

impl Tenant {
    /// The tenant's value as this column holds it, if it is the tenant's column and can hold it.
    pub fn value_in(&self, field: &Field) -> Option<ScalarValue> {
        match field.data_type() {
            _ if *field.name() != self.column => None,
            DataType::Int64 => self.value.parse::<i64>().ok().map(Into::into),
            DataType::Utf8 => Some(self.value.as_str().into()),
            _ => None,
        }
    }

    pub(crate) fn column_in(&self, schema: &Schema) -> Option<(usize, ScalarValue)> {
        schema.fields().iter().enumerate().find_map(|(column, field)| Some((column, self.value_in(field)?)))
    }
}

impl Pipeline {
    /// The position of the tenant's column in a stream, and its value there.
    pub(crate) fn tenant_in_stream(&self, stream: usize, tenant: &Tenant) -> Option<(usize, ScalarValue)> {
        tenant.column_in(&self.streams[stream].schema)
    }

    pub(crate) fn tenant_in_dimension(&self, dimension: usize, tenant: &Tenant) -> Option<(usize, ScalarValue)> {
        tenant.column_in(self.dimensions[dimension].schema())
    }

    /// The same for a rollup, which must group by the column: a measure of that name says nothing of whose it is.
    pub(crate) fn tenant_in_rollup(&self, rollup: usize, tenant: &Tenant) -> Option<(usize, ScalarValue)> {
        let rollup = &self.rollups[rollup];
        let fields = rollup.schema.fields().iter().enumerate();
        let mut grouped = fields.filter(|(column, _)| rollup.key_of_column[*column].is_some());
        grouped.find_map(|(column, field)| Some((column, tenant.value_in(field)?)))
    }

    /// The position of the tenant's column in a session's root, if a follower of this stream can have another value
    /// there than its own.
    pub(crate) fn rival_column(&self, session: usize, stream: usize, tenant: &Tenant) -> Option<usize> {
        let root = &self.sessions[session].members[0];
        self.tenant_in_stream(stream, tenant).filter(|_| stream != root.stream)?;
        Some(self.tenant_in_stream(root.stream, tenant)?.0).filter(|column| !root.key.contains(column))
    }

    /// Whether a rollup adds values of roots to the groups of followers that may be another tenant's. No read can
    /// take those apart again.
    pub(crate) fn mixes_tenants(&self, rollup: usize, tenant: &Tenant) -> bool {
        let RollupSource::Events(session) = self.rollups[rollup].source else { return false };
        self.rollups[rollup].feeds.iter().any(|feed| {
            let own = self.tenant_in_stream(feed.stream, tenant).map(|(column, _)| Input::Own(column));
            self.rival_column(session, feed.stream, tenant).is_some()
                && own.is_some_and(|own| feed.inputs.contains(&own))
                && feed.inputs.iter().any(|input| !matches!(input, Input::Own(_)))
        })
    }

    /// Whether the tenant's rows of a table can be told from the whole table's. Otherwise they must be computed for
    /// it, which queries do and feeds do not.
    pub(crate) fn can_follow(&self, table: Followed, tenant: &Tenant) -> bool {
        match table {
            Followed::Stream(_) | Followed::Events(_) => true,
            Followed::Sessions(number) => {
                let mut members = self.sessions[number].members.iter();
                members.all(|member| self.rival_column(number, member.stream, tenant).is_none())
            }
            Followed::Rollup(number) => {
                let (rollup, owner) = (&self.rollups[number], self.tenant_in_rollup(number, tenant));
                let key = owner.and_then(|(column, _)| rollup.key_of_column[column]);
                let (Some(joins), Some(key)) = (&rollup.joins, key) else { return true };
                joins.look_ups.iter().filter(|look_up| !look_up.columns.is_empty()).all(|look_up| {
                    let (declared, own) =
                        (&self.dimensions[look_up.dimension], self.tenant_in_dimension(look_up.dimension, tenant));
                    own.is_none_or(|(column, _)| joins.groups_by(key, look_up, column, declared.key()))
                })
            }
        }
    }

    /// Whether the table exists for the tenant.
    pub(crate) fn has_tenant(&self, table: Followed, tenant: &Tenant) -> bool {
        let declares = |stream| self.tenant_in_stream(stream, tenant).is_some();
        match table {
            Followed::Stream(stream) => declares(stream),
            Followed::Events(session) => self.sessions[session].members.iter().any(|member| declares(member.stream)),
            Followed::Sessions(session) => declares(self.sessions[session].members[0].stream),
            Followed::Rollup(rollup) => {
                self.tenant_in_rollup(rollup, tenant).is_some() && !self.mixes_tenants(rollup, tenant)
            }
        }
    }

    /// The names of the tables that exist for the tenant.
    pub(crate) fn tables_of(&self, tenant: &Tenant) -> Vec<String> {
        let tables = self.followed_tables().into_iter();
        let tables = tables.filter(|(_, table)| self.has_tenant(*table, tenant)).map(|(name, _)| name);
        let dimensions = self.dimensions.iter().filter(|dimension| tenant.column_in(dimension.schema()).is_some());
        tables.chain(dimensions.map(|dimension| dimension.name().to_owned())).collect()
    }
}
