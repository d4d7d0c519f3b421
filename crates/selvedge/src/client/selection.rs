//! Which objects a command is about: by kinds, by names or by tags.

use std::ffi::OsStr;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, TypedValueParser};
use reqwest::StatusCode;
use selvedge_model::kinds::{Kind, distribution_token};
use serde_json::Value;

use super::api::{Api, Refusal};
use super::kind::{self, Tenant};

/// What `all` stands for. The other kinds only supply these.
const ALL: [Kind; 7] = [
    Kind::Tenant,
    Kind::Agent,
    Kind::Application,
    Kind::Microservice,
    Kind::Service,
    Kind::Cluster,
    Kind::Grant,
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Selection {
    /// A kind, several with commas between them, `all`, or KIND/NAME
    #[arg(index = 1, ignore_case = true, required = true, value_parser = TargetParser)]
    kind: Option<Target>,
    /// A tenant's is NAME@TENANT, or NAME.TENANT for a Service. A microservice is APPLICATION/NAME
    #[arg(index = 2, value_name = "NAME")]
    names: Vec<String>,
    /// Only the nodes or Services with this tag. If repeated, with all of them
    #[arg(short = 'l', long = "tag", value_name = "TAG", conflicts_with = "names")]
    tags: Vec<String>,
}

/// The objects of one kind that were chosen.
pub struct Found {
    pub kind: Kind,
    pub objects: Vec<Value>,
}

#[derive(Clone)]
enum Target {
    All,
    Kinds(Vec<Kind>),
    Object(Kind, String),
}

impl Selection {
    /// The objects that are named, in the order given.
    pub fn named(&self) -> anyhow::Result<Vec<(Kind, String)>> {
        match &self.kind {
            Some(Target::Object(kind, name)) => {
                ensure!(self.tags.is_empty(), "give names or --tag, not both");
                let more = self.names.iter().map(|typed| {
                    match TargetParser.parse_ref(&clap::Command::new(""), None, typed.as_ref()) {
                        Ok(Target::Object(kind, name)) => Ok((kind, name)),
                        _ => Err(anyhow::anyhow!("write {typed} as KIND/NAME, like the first")),
                    }
                });
                [Ok((*kind, name.clone()))].into_iter().chain(more).collect()
            }
            Some(Target::Kinds(kinds)) if kinds.len() == 1 => {
                Ok(self.names.iter().map(|name| (kinds[0], name.clone())).collect())
            }
            _ if self.names.is_empty() => Ok(Vec::new()),
            _ => anyhow::bail!("with several kinds, write each object as KIND/NAME"),
        }
    }

    /// The kinds, if all of their objects are meant.
    pub fn whole_kinds(&self) -> Option<&[Kind]> {
        Some(self.kinds())
            .filter(|it| !it.is_empty() && self.names.is_empty() && self.tags.is_empty())
    }

    /// Whether the kinds were not asked for one by one, so that those which are closed to the user
    /// are passed over.
    pub fn skips(&self, error: &anyhow::Error) -> bool {
        let status = error.downcast_ref().map(|it: &Refusal| it.status);
        matches!(self.kind, Some(Target::All)) && status == Some(StatusCode::FORBIDDEN)
    }

    /// There is at least one kind, though it may have no objects.
    pub async fn find(&self, api: &Api, tenant: &Tenant) -> anyhow::Result<Vec<Found>> {
        let mut found: Vec<Found> = Vec::new();
        for (kind, name) in self.named()? {
            let object = api.fetch(kind, Some(&name), tenant).await?;
            match found.iter_mut().find(|it| it.kind == kind) {
                Some(of_kind) => of_kind.objects.push(object),
                None => found.push(Found { kind, objects: vec![object] }),
            }
        }
        if !found.is_empty() {
            return Ok(found);
        }
        let has_tags = |kind: &&Kind| matches!(kind, Kind::Agent | Kind::Service);
        let mut refusal = anyhow::anyhow!("only nodes and Services have tags");
        for &kind in self.kinds().iter().filter(|it| self.tags.is_empty() || has_tags(it)) {
            match self.list(api, kind, tenant).await {
                Ok(objects) => found.push(Found { kind, objects }),
                Err(error) if self.skips(&error) => refusal = error,
                Err(error) => return Err(error),
            }
        }
        if found.is_empty() { Err(refusal) } else { Ok(found) }
    }

    /// For a command that acts on objects: those named, or those with the tags. Never a whole kind.
    pub async fn names(&self, api: &Api, tenant: &Tenant) -> anyhow::Result<Vec<(Kind, String)>> {
        let named = self.named()?;
        if !named.is_empty() {
            return Ok(named);
        }
        ensure!(!self.tags.is_empty(), "give the objects' names, or choose them with --tag");
        let found = self.find(api, tenant).await?;
        let named: Vec<_> = found.iter().flat_map(Found::names).collect();
        Some(named).filter(|it| !it.is_empty()).context("nothing has those tags")
    }

    fn kinds(&self) -> &[Kind] {
        match &self.kind {
            Some(Target::All) => &ALL,
            Some(Target::Kinds(kinds)) => kinds,
            _ => &[],
        }
    }

    async fn list(&self, api: &Api, kind: Kind, tenant: &Tenant) -> anyhow::Result<Vec<Value>> {
        if self.passes_over(kind, tenant) {
            return Ok(Vec::new());
        }
        let mut objects: Vec<Value> = api.list(kind, tenant).await?;
        objects.retain(|object| self.tags.iter().all(|tag| has_tag(object, tag)));
        Ok(objects)
    }

    /// All of one tenant's objects are none of those that belong to the whole fleet.
    pub fn passes_over(&self, kind: Kind, tenant: &Tenant) -> bool {
        matches!((&self.kind, kind), (Some(Target::All), Kind::Tenant | Kind::Cluster))
            && tenant.tenant.is_some()
    }
}

impl Found {
    pub fn names(&self) -> impl Iterator<Item = (Kind, String)> {
        self.objects.iter().map(|object| (self.kind, kind::name_of(self.kind, object)))
    }
}

/// A node's `service.iofog.org/tag: TOKEN` also goes by its token.
fn has_tag(object: &Value, wanted: &str) -> bool {
    let mut tags = object["tags"].as_array().into_iter().flatten().filter_map(Value::as_str);
    tags.any(|tag| tag == wanted || distribution_token(tag) == Some(wanted))
}

#[derive(Clone)]
struct TargetParser;

impl TypedValueParser for TargetParser {
    type Value = Target;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Target, clap::Error> {
        let (typed, lenient) = (value.to_string_lossy(), clap::Arg::new("KIND").ignore_case(true));
        let kind = |word: &str| {
            kind::parser().parse_ref(command, argument.or(Some(&lenient)), word.as_ref())
        };
        match typed.split_once('/') {
            Some((word, name)) => Ok(Target::Object(kind(word)?, name.into())),
            None if typed.eq_ignore_ascii_case("all") => Ok(Target::All),
            None => typed.split(',').map(kind).collect::<Result<_, _>>().map(Target::Kinds),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let kinds: Vec<_> = kind::parser().possible_values()?.collect();
        Some(Box::new([PossibleValue::new("all")].into_iter().chain(kinds)))
    }
}
