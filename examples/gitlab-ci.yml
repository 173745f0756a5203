# For .gitlab-ci.yml. Add an hourly pipeline schedule, and GITLAB_TOKEN as a masked and protected variable:
# an access token with the scope `api`. CI_JOB_TOKEN cannot write notes.
prdup:
  image: python:3.11
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: prdup # one at a time
  variables:
    POST: "" # --post, once you like what the logs say
    GIT_STRATEGY: none
    PRDUP_STORE: $CI_PROJECT_DIR/.prdup/store
    XDG_CACHE_HOME: $CI_PROJECT_DIR/.prdup/cache
  cache:
    key: prdup
    paths: [.prdup]
    when: always # so that a long first sync goes on from where it stopped
  before_script:
    - pip install --quiet --no-cache-dir git+https://HOST/OWNER/prdup@COMMIT
  script:
    - timeout 45m prdup index "$CI_PROJECT_URL"
    - prdup comment "$CI_PROJECT_URL" $POST
    - prdup comment "$CI_PROJECT_URL" --kind issue $POST
