//! The images of a microservice or a catalog item, one for each architecture.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::container::each;
use crate::error::{Error, quoted};
use crate::fleet::Fleet;
use crate::kinds::Arch;
use crate::values;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, from = "GivenImage", rename_all = "camelCase")]
pub struct Image {
    /// 0 serves every architecture that has no image of its own.
    pub arch_id: u8,
    /// An older name for `archId`, which ioFog's tools before 3.8 read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fog_type_id: Option<u8>,
    pub container_image: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GivenImage {
    arch_id: Option<u8>,
    fog_type_id: u8,
    container_image: String,
}

impl From<GivenImage> for Image {
    fn from(GivenImage { arch_id, fog_type_id, container_image }: GivenImage) -> Self {
        Self { arch_id: arch_id.unwrap_or(fog_type_id), fog_type_id: None, container_image }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a name or an id")]
pub enum NameOrId {
    Id(u64),
    Name(String),
}

impl NameOrId {
    /// Clients send 0 or an empty string for what they leave unset.
    pub fn given(reference: &Option<Self>) -> Option<String> {
        let text = match reference.as_ref()? {
            Self::Id(id) => id.to_string(),
            Self::Name(name) => name.trim().into(),
        };
        Some(text).filter(|text| !text.is_empty() && text != "0")
    }
}

/// A node that has not yet said what it is takes the first image.
pub fn image_for(images: &[Image], arch: Arch) -> Option<&str> {
    let of = |arch: Arch| images.iter().find(|image| image.arch_id == arch.id());
    let first = images.first().filter(|_| arch == Arch::Auto);
    of(arch).or(of(Arch::Auto)).or(first).map(|image| image.container_image.as_str())
}

/// With the older name of each architecture. The tools that read it know no `auto`, so that image
/// is shown as the one for the node's.
pub(crate) fn shown_images(mut images: Vec<Image>, node: Option<Arch>) -> Vec<Image> {
    let usual = node.filter(|arch| *arch == Arch::Arm64).unwrap_or(Arch::Amd64).id();
    for image in &mut images {
        image.fog_type_id =
            Some(if image.arch_id == Arch::Auto.id() { usual } else { image.arch_id });
    }
    images
}

/// In order of architecture, without the blanks that clients send for those that have no image.
pub(crate) fn checked_images(given: &[Image]) -> Result<Vec<Image>, Error> {
    let mut images = given.to_vec();
    images.retain(|image| !image.container_image.trim().is_empty());
    let mut seen = BTreeSet::new();
    each("images", &mut images, |image| {
        if Arch::from_id(image.arch_id.into()).is_none() || !seen.insert(image.arch_id) {
            return Err(Error::invalid("archId", "must be from 0 to 4, each at most once"));
        }
        image.container_image = image.container_image.trim().into();
        let name = &image.container_image;
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte);
        if !name.bytes().all(is_allowed) || name.contains("//") || name.contains("..") {
            let message = format!("{} is not an image's name, such as acme/web:1.2", quoted(name));
            return Err(Error::invalid("containerImage", message));
        }
        values::text("containerImage", name)
    })?;
    images.sort_by_key(|image| image.arch_id);
    let message = "name an image for at least one architecture";
    if images.is_empty() { Err(Error::invalid("images", message)) } else { Ok(images) }
}

/// The keys of `images`, and of a catalog item's `spec`.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct ImageKeys {
    auto: Option<String>,
    amd64: Option<String>,
    #[serde(deserialize_with = "even_if_blank")]
    x86: Option<String>,
    arm64: Option<String>,
    riscv64: Option<String>,
    arm: Option<String>,
    #[serde(alias = "registryId")]
    registry: Option<String>,
}

/// The tools that have this key write it out for an image that is only for ARM, too.
fn even_if_blank<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}

impl ImageKeys {
    pub fn split(self) -> (Vec<Image>, Option<NameOrId>) {
        // Beside `x86`, `arm` has its old meaning of 64 bits.
        let (arm64, arm) = match self.arm64 {
            None if self.x86.is_some() => (self.arm, None),
            arm64 => (arm64, self.arm),
        };
        let names = [self.auto, self.amd64.or(self.x86), arm64, self.riscv64, arm];
        let images = Arch::ALL.into_iter().zip(names).filter_map(|(arch, name)| {
            Some(Image { arch_id: arch.id(), fog_type_id: None, container_image: name? })
        });
        (images.collect(), self.registry.map(NameOrId::Name))
    }
}

/// The keys of [`ImageKeys`]. The registry goes by name, since ids differ between controllers.
pub(crate) fn image_keys(fleet: &Fleet, images: &[Image], registry: u64) -> Value {
    let mut keys = json!({"registry": fleet.registry(registry).map(|one| &one.name)});
    for image in images {
        let arch = Arch::from_id(image.arch_id.into()).unwrap_or(Arch::Auto);
        keys[arch.as_str()] = json!(image.container_image);
    }
    keys
}
