//! The portal inside an application that has a dispatcher and no API.

use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{Seek, Signing};
use hooks_portal::{Grant, Portal};

use crate::fixture::{TOKEN_LIFETIME, TestFixture};

#[tokio::test]
async fn a_new_customer_adds_an_endpoint_with_the_librarys_defaults() {
    let mut fixture = TestFixture::new().await;
    fixture.portal =
        Portal::embedded(fixture.kit.dispatcher.clone(), "https://shop.example/p/").unwrap();
    let link = fixture.portal.link_for("newcomer", &Grant::full(), TOKEN_LIFETIME).await.unwrap();
    let token = link.strip_prefix("https://shop.example/p/enter#token=").unwrap();

    let form = format!("{}/new", fixture.get(token, "/p/").await.header("location"));
    let fields = "url=https://example.com/hooks&all_event_types=on";
    assert_eq!(fixture.post(token, &form, fields).await.status, 303);
    let added = fixture.kit.dispatcher.tenant("newcomer").endpoints(Seek::oldest(2)).await.unwrap();
    let [endpoint] = &added[..] else { panic!("{added:?}") };
    assert_eq!((&endpoint.config.signing, &endpoint.config.policy), (&Signing::Native, &None));
}

#[tokio::test]
async fn the_url_is_normalized_or_rejected() {
    let dispatcher = TestKit::new().await.unwrap().dispatcher;
    let url = |given| Portal::embedded(dispatcher.clone(), given).map(|portal| portal.url()).ok();

    assert_eq!(url("http://[::1]:8080").unwrap(), "http://[::1]:8080/");
    assert_eq!(url(" HTTPS://Shop.example/a/b\n").unwrap(), "https://shop.example/a/b/");
    for invalid_url in ["/p", "https://a.example/p?x", "https://me:pw@a.example", "https://a/{b}"] {
        assert_eq!(url(invalid_url), None, "{invalid_url}");
    }
}

#[tokio::test]
async fn a_slug_that_spells_another_tenants_id_gets_no_link() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    assert!(
        fixture.portal.link_for(acme.id.to_string(), &Grant::full(), TOKEN_LIFETIME).await.is_err()
    );
    let link = fixture.portal.link_for(acme.id, &Grant::full(), TOKEN_LIFETIME).await.unwrap();
    assert!(link.contains(&acme.id.to_string()));
}
