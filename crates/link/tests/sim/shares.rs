//! What one tenant may take of a hub.

use std::sync::Arc;

use selvedge_link::limits::MIN_TENANT_OPENS;
use selvedge_link::{Access, Reason};
use selvedge_model::policy::{Place, ServiceEntry, TenantEntry};

use crate::fixtures::{WEB, enforce, permissive_policy, service};
use crate::world::{Outcome, Script, World, millis, seconds};

const NEIGHBOUR: &str = "neighbour";
const NEAR: usize = 0;
const HUB: usize = 1;
const FAR: usize = 2;

/// [`WEB`] is of a tenant with `limits`, and [`NEIGHBOUR`] of one without. Both run from `opener`
/// to `server`, whose nodes have no tenant.
fn fleet(limits: TenantEntry, opener: usize, server: usize, backend: Script) -> World {
    let mut world = World::new(0);
    assert_eq!([world.edge("near"), world.interior("hub"), world.edge("far")], [NEAR, HUB, FAR]);
    world.link(NEAR, HUB);
    world.link(FAR, HUB);
    let mut policy = permissive_policy(&world);
    for (address, entry) in [(WEB, limits), (NEIGHBOUR, TenantEntry::default())] {
        let extra_allowed_namespaces = ["default".into()].into();
        policy.tenants.insert(address.into(), TenantEntry { extra_allowed_namespaces, ..entry });
        let served = service(Place::Node(world.routers[server].id.clone()));
        policy
            .services
            .insert(address.into(), ServiceEntry { tenant: Some(address.into()), ..served });
        world.serve(server, address, backend);
        world.listen(opener, address);
    }
    enforce(&mut world, &policy);
    world.run(seconds(1));
    world
}

const WAYS: [(usize, usize); 4] = [(NEAR, FAR), (NEAR, HUB), (HUB, FAR), (HUB, HUB)];

#[test]
fn a_tenants_streams_share_its_bandwidth_and_slow_no_neighbour() {
    for (opener, server) in WAYS {
        let megabyte = Script::sending(1_000_000);
        let limits = TenantEntry { megabits_per_second: Some(8), ..TenantEntry::default() };
        let mut world = fleet(limits, opener, server, megabyte);
        let limited = [(); 2].map(|()| world.connect(opener, WEB, megabyte));
        let neighbour = world.connect(opener, NEIGHBOUR, megabyte);
        assert_eq!(world.outcome(neighbour, millis(500)), Outcome::Clean);
        world.assert_all_complete();
        for client in limited.map(|client| &world.parties[client]) {
            let took = client.ended - client.began;
            assert!((millis(3000)..millis(4400)).contains(&took), "{opener} to {server}: {took:?}");
        }
    }
}

#[test]
fn a_stream_past_the_tenants_limit_is_refused_by_name_until_one_ends() {
    for (opener, server) in WAYS {
        let limits = TenantEntry { streams: Some(2), ..TenantEntry::default() };
        let mut world = fleet(limits, opener, server, Script::BRIEF);
        let held = [(); 2].map(|()| world.connect(opener, WEB, Script::steady(2)));
        let mut attempt = |address, wait| {
            world.run(wait);
            let client = world.connect(opener, address, Script::BRIEF);
            world.outcome(client, millis(100))
        };
        assert_eq!(attempt(WEB, millis(100)), Outcome::Failed(Reason::TenantLimit));
        assert_eq!(attempt(NEIGHBOUR, millis(0)), Outcome::Clean);
        assert_eq!(attempt(WEB, seconds(3)), Outcome::Clean);
        assert_eq!(held.map(|client| world.parties[client].outcome), [Some(Outcome::Clean); 2]);
    }
}

#[test]
fn streams_past_a_lowered_limit_outlive_a_handover_of_the_hub() {
    for (opener, server) in WAYS {
        let mut world = fleet(TenantEntry::default(), opener, server, Script::steady(60));
        let held = [(); 4].map(|()| world.connect(opener, WEB, Script::steady(60)));
        world.run(seconds(1));
        world.configure(HUB, |settings| {
            let Access::Policy(policy) = &mut settings.access else { panic!("it has a policy") };
            Arc::make_mut(policy).tenants.get_mut(WEB).unwrap().streams = Some(1);
        });
        world.hand_over(HUB, true);
        world.run(seconds(2));
        let late = world.connect(opener, WEB, Script::BRIEF);
        assert_eq!(world.outcome(late, seconds(1)), Outcome::Failed(Reason::TenantLimit));
        assert_eq!(held.map(|client| world.outcome(client, seconds(100))), [Outcome::Clean; 4]);
    }
}

#[test]
fn opens_are_limited_even_if_few_streams_are_held() {
    let limits = TenantEntry { streams: Some(50), ..TenantEntry::default() };
    let mut world = fleet(limits, NEAR, FAR, Script::BRIEF);
    for _ in 0..500 {
        world.connect(NEAR, WEB, Script::BRIEF);
        world.run(millis(2));
    }
    world.run(seconds(1));
    let served = world.parties.iter().filter(|party| !party.is_client).count();
    assert!((2 * MIN_TENANT_OPENS).abs_diff(served) <= 2, "{served}");
}
