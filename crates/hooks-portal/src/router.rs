//! The route of each page.

use axum::routing::{get, post};
use axum::{Router, middleware};

use crate::error::PageError;
use crate::pages::{
    catalog, endpoint_form, endpoints, event, events, operator, replay, sign_in, signing,
};
use crate::portal::Portal;
use crate::{assets, security};

impl Portal {
    /// Returns a router of every page, under the portal's path. Merge it into your own router,
    /// after `with_state`.
    pub fn router(&self) -> Router {
        let protection = middleware::from_fn_with_state(self.clone(), security::protect_request);
        build_routes(&self.mount_path).route_layer(protection).with_state(self.clone())
    }
}

fn build_routes(mount_path: &str) -> Router<Portal> {
    use endpoint_form::{create_endpoint, show_edit_form, show_new_form, update_endpoint};
    let global_routes = [
        ("/", get(sign_in::redirect_home)),
        ("/enter", get(sign_in::open_link)),
        ("/sign-in", get(sign_in::show_form).post(sign_in::sign_in)),
        ("/sign-out", post(sign_in::sign_out)),
        ("/operator", get(operator::show_overview)),
        ("/operator/dead-letters", get(operator::list_dead_letters)),
        ("/operator/tenants", get(operator::list_tenants)),
    ];
    let tenant_routes = [
        ("/endpoints", get(endpoints::list_endpoints)),
        ("/endpoints/new", get(show_new_form).post(create_endpoint)),
        ("/endpoints/{endpoint}", get(endpoints::show_endpoint)),
        ("/endpoints/{endpoint}/edit", get(show_edit_form).post(update_endpoint)),
        ("/endpoints/{endpoint}/disable", post(endpoints::disable_endpoint)),
        ("/endpoints/{endpoint}/enable", post(endpoints::enable_endpoint)),
        ("/endpoints/{endpoint}/remove", post(endpoints::remove_endpoint)),
        ("/endpoints/{endpoint}/reset", post(endpoints::reset_breaker)),
        ("/endpoints/{endpoint}/test", post(endpoints::send_test_event)),
        ("/endpoints/{endpoint}/signing", get(signing::show_signing).post(signing::reveal_secret)),
        ("/endpoints/{endpoint}/rotate", post(signing::rotate_secret)),
        ("/endpoints/{endpoint}/replay", get(replay::show_form).post(replay::start_replay)),
        ("/replays/{task}", get(replay::show_progress)),
        ("/replays/{task}/stop", post(replay::stop_replay)),
        ("/events", get(events::list_events)),
        ("/events/{event}", get(event::show_event)),
        ("/events/{event}/payload", get(event::download_payload)),
        ("/events/{event}/resend/{endpoint}", post(event::resend_event)),
        ("/event-types", get(catalog::show_catalog)),
    ];
    let mut router = assets::build_routes(mount_path);
    for (path, handler) in global_routes {
        router = router.route(&format!("{mount_path}{path}"), handler);
    }
    for (path, handler) in tenant_routes {
        router = router.route(&format!("{mount_path}/t/{{tenant}}{path}"), handler);
    }
    // At the root, unknown paths belong to the host application.
    if !mount_path.is_empty() {
        router = router
            .route(mount_path, get(sign_in::redirect_home))
            .route(&format!("{mount_path}/{{*unknown}}"), get(async || PageError::NotFound));
    }
    router
}
