//! Standard Webhooks.

use hooks_verify::{Error, Field, Message, Scheme, SignError, Signer};

use crate::support::{BODY, NOW, PRIVATE_KEY, PUBLIC_KEY, SECRET, TestRequest, build_verifier};

const HEADER: &str = "webhook-signature";
const V1: &str = "v1,id1xhKHqLfIH6DwOZ4iTQu8jg9CA86bO2yzsA3+MOts=";
const V1A: &str =
    "v1a,RULuFA1oVa3h2JVbX3iUCq3c5/E/NwONb5lu8DiJn5s5cfDqWDSiEA9GBelTiaXOHSaL73DpDGv5KrdlhTV7Bw==";
const V2A: &str =
    "v2a,LICX0TEhTkeeHOFHX005yMCSK9NhB+MMKgr0gRdGo4qJ9GjVtH9yZzbl/Qgy8B60IY7GWsvSjMDW7w+sCyr0BQ==";

fn build_bound_scheme(endpoint: &str) -> Scheme {
    Scheme::standard().endpoint_id(endpoint).unwrap()
}

fn build_request() -> TestRequest {
    TestRequest::new(BODY).signed(Scheme::standard(), &[SECRET])
}

#[test]
fn the_key_and_the_endpoint_id_choose_the_version() {
    let sign = |scheme, keys| TestRequest::new(BODY).signed(scheme, keys);
    assert_eq!(
        sign(Scheme::standard(), &[PRIVATE_KEY, SECRET]).header(HEADER),
        [V1A, V1].join(" ")
    );
    assert_eq!(
        sign(build_bound_scheme("ep_1"), &[PRIVATE_KEY, SECRET]).header(HEADER),
        [V2A, V1].join(" ")
    );
    let with_public_half = "whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8DoQe/884Qvh1w3RjnS8CZZ+TWMJulDV8d3IZkElUxuA==";
    assert_eq!(
        TestRequest::new(BODY).signed(Scheme::standard(), &[with_public_half]).header(HEADER),
        V1A
    );

    let signer = Signer::new(Scheme::standard(), [SECRET, PRIVATE_KEY]).unwrap();
    assert!(signer.public_keys().eq([PUBLIC_KEY]));
}

#[test]
fn each_key_finds_its_signature_among_the_others() {
    let joined_by_a_proxy = format!("{V1}, {V1A}, {V2A}");
    for header in [format!("v9,AAAA {V2A} v1,!  {V1} {V1A}"), joined_by_a_proxy] {
        let request = build_request().replace_header(HEADER, &header);
        assert_eq!(request.verify(&build_verifier(Scheme::standard(), SECRET)), Ok(()));
        assert_eq!(request.verify(&build_verifier(Scheme::standard(), PUBLIC_KEY)), Ok(()));
        assert_eq!(request.verify(&build_verifier(build_bound_scheme("ep_1"), PUBLIC_KEY)), Ok(()));
    }
}

#[test]
fn a_signature_for_one_endpoint_is_invalid_at_another() {
    let at_ep_2 = build_verifier(build_bound_scheme("ep_2"), PUBLIC_KEY);
    assert_eq!(build_request().replace_header(HEADER, V2A).verify(&at_ep_2), Err(Error::Mismatch));
    assert_eq!(build_request().replace_header(HEADER, V1A).verify(&at_ep_2), Err(Error::Mismatch));
}

#[test]
fn a_public_key_is_not_used_as_a_shared_secret() {
    let forged =
        TestRequest::new(BODY).signed(Scheme::standard(), &[&PUBLIC_KEY.replace("whpk", "whsec")]);
    assert_eq!(
        forged.verify(&build_verifier(Scheme::standard(), PUBLIC_KEY)),
        Err(Error::Mismatch)
    );
}

#[test]
fn no_prefix_of_a_signature_passes() {
    let verifier = build_verifier(Scheme::standard(), SECRET);
    for end in 0..V1.len() {
        assert!(
            build_request().replace_header(HEADER, &V1[..end]).verify(&verifier).is_err(),
            "{end}"
        );
    }
}

#[test]
fn the_id_is_signed() {
    let check = |request: TestRequest| request.verify(&build_verifier(Scheme::standard(), SECRET));
    assert_eq!(check(build_request().replace_header("webhook-id", "dlv_2")), Err(Error::Mismatch));
    assert_eq!(check(build_request().without_header("webhook-id")), Err(Error::Missing(Field::Id)));
    assert_eq!(
        check(build_request().with_header("webhook-id", "dlv_2")),
        Err(Error::Malformed(Field::Id))
    );
    assert_eq!(check(build_request().with_header("webhook-id", "dlv_1")), Ok(()));
}

#[test]
fn an_id_with_a_full_stop_is_not_signed() {
    let signer = Signer::new(Scheme::standard(), [SECRET]).unwrap();
    assert_eq!(signer.sign(&Message::new("a.1", NOW, BODY), &mut Vec::new()), Err(SignError::Id));
    assert!(Scheme::standard().endpoint_id("ep.1").is_err());
}

#[test]
fn either_family_of_names_verifies_and_they_are_never_mixed() {
    let svix = TestRequest::new(BODY)
        .signed(Scheme::svix(), &[SECRET])
        .with_header("webhook-id", "forged");
    assert_eq!(svix.header("svix-signature"), V1);
    let standard = build_verifier(Scheme::standard(), SECRET);
    assert_eq!(svix.verify(&standard), Ok(()));
    assert_eq!(standard.id(&svix.headers), Some("dlv_1"));
    assert_eq!(build_request().verify(&build_verifier(Scheme::svix(), SECRET)), Ok(()));
}

#[test]
fn a_challenge_response_uses_the_newest_key_and_any_key_accepts_it() {
    let challenge = b"Y2hhbGxlbmdl";
    let compute_response = |scheme, key| build_verifier(scheme, key).answer_challenge(challenge);
    let v1 = "v1,9Vxev9NHHM5iUOdmJ42tsdi0T4FooEaqcLB/ONo0bCI=";
    let v2a = "v2a,flmnO4qTOdIcIoNye3Xqoo6os+PYbMoFdJ2X385xMo0=";
    assert_eq!(compute_response(Scheme::standard(), SECRET).unwrap(), v1);
    assert_eq!(compute_response(build_bound_scheme("ep_1"), PUBLIC_KEY).unwrap(), v2a);
    assert_eq!(compute_response(Scheme::standard(), PUBLIC_KEY), None);
    assert_eq!(compute_response(Scheme::native(), SECRET), None);

    let signer = Signer::new(build_bound_scheme("ep_1"), [PRIVATE_KEY, SECRET]).unwrap();
    let accepts = |response: &str| signer.accepts_challenge_answer(challenge, response.as_bytes());
    assert!(accepts(v1) && accepts(v2a));
    for wrong in ["", "Y2hhbGxlbmdl", &v1[..v1.len() - 1], &[v1, v2a].join(" ")] {
        assert!(!accepts(wrong), "{wrong}");
    }
    assert!(!signer.accepts_challenge_answer(b"another", v1.as_bytes()));
}
