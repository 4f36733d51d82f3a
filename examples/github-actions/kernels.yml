# Copy this to .github/workflows/. A pull request is compared with the baseline "main", which each push to main renews.
#
# Variables: KFARM_TRACKER (grpcs://HOST:PORT) and KFARM_SOURCE (what pip is to install, such as git+https://...@TAG).
# Secrets: KFARM_TOKEN (from `kfarm token create --role user --name ci`) and KFARM_CA_PEM (the tracker's ca.pem).
# A pull request from a fork gets no secrets, and so can't run its code on the farm.
name: kernels

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: kernels-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  KFARM_TRACKER: ${{ vars.KFARM_TRACKER }}
  BENCHES: kernels

jobs:
  kernels:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install kernelfarm
        env:
          SOURCE: ${{ vars.KFARM_SOURCE }}
        run: pip install "$SOURCE"

      - name: Log in
        env:
          KFARM_TOKEN: ${{ secrets.KFARM_TOKEN }}
          CA_PEM: ${{ secrets.KFARM_CA_PEM }}
        run: |
          printf '%s\n' "$CA_PEM" > "$RUNNER_TEMP/ca.pem"
          kfarm login "$KFARM_TRACKER" --ca "$RUNNER_TEMP/ca.pem"

      - name: Renew the baseline
        if: github.event_name == 'push'
        run: |
          known=$(kfarm baseline list --json | jq '[.baselines[].name] | index("main") != null')
          if [ "$known" = true ]; then
            kfarm baseline update main "$BENCHES" --prune
          else
            kfarm baseline save main "$BENCHES" --on all
          fi

      - name: Look for regressions
        if: github.event_name == 'pull_request'
        run: kfarm regress "$BENCHES" --baseline main --label "ci-run=$GITHUB_RUN_ID" --json > regress.json

      # Other pull requests share the token, so the run is named by its id and not as "last".
      - name: Write the reports
        if: ${{ !cancelled() && hashFiles('regress.json') != '' }}
        run: |
          kfarm report "$(jq -r .run regress.json)" -o report.html -o summary.md -o junit.xml
          cat summary.md >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && hashFiles('report.html') != '' }}
        with:
          name: kernels
          path: |
            report.html
            junit.xml
